import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import type { ControlPlane } from '../../lab/cluster/index.js';
import {
  addBoundClaim,
  CSI_DRIVERS,
  type LabCsiDriver,
  PERSISTENT_VOLUMES,
  playAttacher,
  startCsiDriver,
  VOLUME_CLAIMS,
  volumeLeftovers,
} from '../../lab/csi/index.js';
import { DRA_DRIVER, DRA_POOL, type DraDriver, startDraDriver } from '../../lab/dra.js';
import { NODE_NAME } from '../../lab/kubelet.js';
import { tempDir } from '../../lab/temp-dir.js';
import { ROOT_DIR } from '../driver/contender.js';

const RESOURCE_CLAIMS = '/apis/resource.k8s.io/v1/namespaces/default/resourceclaims';
const DRA_CHECKPOINT = join(ROOT_DIR, 'dra_manager_state');
const KINDS = ['csi', 'local'];
/** The kubelet reports its volumes every 10 s. */
const CLEAN_UP_MS = 30_000;
const LOOK_PAUSE_MS = 500;

interface Drivers {
  plain: LabCsiDriver;
  attaching: LabCsiDriver;
  dra: DraDriver;
}

/** The volumes and resource claims of a soak's pods, and the drivers behind them. */
export class Storage {
  readonly #scope: Scope;
  readonly #plane: ControlPlane;
  readonly #drivers: Drivers;
  readonly #localDir: string;
  readonly #known: Set<string>;

  private constructor(scope: Scope, plane: ControlPlane, drivers: Drivers) {
    this.#scope = scope;
    this.#plane = plane;
    this.#drivers = drivers;
    this.#localDir = tempDir(scope, '/run');
    this.#known = new Set(volumeLeftovers(ROOT_DIR));
  }

  /** What is on the node by now, such as its steady pods' directories, is no leftover. */
  static async start(scope: Scope, plane: ControlPlane): Promise<Storage> {
    const startCsi = async (name: string, attachRequired: boolean): Promise<LabCsiDriver> => {
      await plane.api.create(scope, CSI_DRIVERS, { metadata: { name }, spec: { attachRequired } });
      const capabilities = ['STAGE_UNSTAGE_VOLUME', 'GET_VOLUME_STATS'] as const;
      const driver = await startCsiDriver(scope, { rootDir: ROOT_DIR, name, capabilities });
      await driver.registered();
      return driver;
    };
    playAttacher(scope, plane);
    return new Storage(scope, plane, {
      dra: await startDraDriver(scope, { rootDir: ROOT_DIR }),
      plain: await startCsi('plain.lab.example', false),
      attaching: await startCsi('attaching.lab.example', true),
    });
  }

  /** Makes a CSI and a local volume, and resolves to the pod's sources for them. */
  async provide(pod: string, attached: boolean): Promise<Record<string, object>> {
    const csi = { driver: this.#csiDriver(attached).name, volumeHandle: pod };
    const local = { path: join(this.#localDir, pod) };
    mkdirSync(local.path);
    await Promise.all([
      addBoundClaim(this.#scope, this.#plane, `${pod}-csi`, { csi }),
      addBoundClaim(this.#scope, this.#plane, `${pod}-local`, { local }),
    ]);
    return Object.fromEntries(
      KINDS.map((kind) => [kind, { persistentVolumeClaim: { claimName: `${pod}-${kind}` } }]),
    );
  }

  /** Makes an allocated resource claim, which the scheduler will reserve for its pod. */
  async allocate(name: string): Promise<void> {
    const { api } = this.#plane;
    const requests = [{ name: 'main', exactly: { deviceClassName: 'lab' } }];
    const results = [{ request: 'main', driver: DRA_DRIVER, pool: DRA_POOL, device: name }];
    const claim = { metadata: { name }, spec: { devices: { requests } } };
    await api.create(this.#scope, RESOURCE_CLAIMS, claim);
    const status = { allocation: { devices: { results } } };
    await api.patch(this.#scope, `${RESOURCE_CLAIMS}/${name}/status`, { status });
  }

  /** Deletes the objects of a pod that has gone. It throws unless what it wrote is still there. */
  async takeBack(pod: string, attached: boolean): Promise<void> {
    const paths = KINDS.flatMap((kind) => [
      `${VOLUME_CLAIMS}/${pod}-${kind}`,
      `${PERSISTENT_VOLUMES}/pv-${pod}-${kind}`,
    ]);
    for (const path of [...paths, `${RESOURCE_CLAIMS}/${pod}`]) {
      await this.#plane.api.delete(this.#scope, path, {});
    }
    for (const directory of [this.#csiDriver(attached).dataOf(pod), join(this.#localDir, pod)]) {
      if (!existsSync(join(directory, 'written'))) throw new Error(`${directory} lacks its data`);
    }
    const prepared = this.#drivers.dra.requests.some(
      ({ call, claims }) => call === 'prepare' && claims.some(({ name }) => name === pod),
    );
    if (!prepared) throw new Error(`the claim of ${pod} was never prepared`);
  }

  /** Between two rounds: what does not go away, and has not been named before. */
  async leftovers(): Promise<string[]> {
    const deadline = performance.now() + CLEAN_UP_MS;
    let left = await this.#look();
    while (left.length > 0 && performance.now() < deadline) {
      await this.#scope.sleep(LOOK_PAUSE_MS);
      left = await this.#look();
    }
    for (const each of left) this.#known.add(each);
    const { plain, attaching, dra } = this.#drivers;
    for (const calls of [plain.calls, attaching.calls, dra.requests]) calls.length = 0;
    return left;
  }

  async #look(): Promise<string[]> {
    const { plain, attaching, dra } = this.#drivers;
    const node = await this.#plane.api.get<{ status: { volumesInUse?: string[] } }>(
      this.#scope,
      `/api/v1/nodes/${NODE_NAME}`,
    );
    return [
      ...volumeLeftovers(ROOT_DIR, [plain, attaching]),
      ...(node.status.volumesInUse ?? []).map((name) => `volume in use ${name}`),
      ...dra.holds.map((name) => `prepared claim ${name}`),
      ...recordedClaims().map((name) => `record of the claim ${name}`),
    ].filter((each) => !this.#known.has(each));
  }

  #csiDriver(attached: boolean): LabCsiDriver {
    return attached ? this.#drivers.attaching : this.#drivers.plain;
  }
}

function recordedClaims(): string[] {
  if (!existsSync(DRA_CHECKPOINT)) return [];
  const { Data } = JSON.parse(readFileSync(DRA_CHECKPOINT, 'utf8')) as { Data: string };
  const state = JSON.parse(Data) as { ClaimInfoStateList?: { ClaimName: string }[] | null };
  return (state.ClaimInfoStateList ?? []).map(({ ClaimName }) => ClaimName);
}
