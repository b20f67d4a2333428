import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { listVolumes, uniqueVolumeName } from '@caulk/contracts';
import {
  addBoundClaim,
  CSI_DRIVERS,
  LabCsiDriver,
  PERSISTENT_VOLUMES,
  VOLUME_CLAIMS,
  volumeLeftovers,
} from '@caulk/tools/csi';
import { mountsUnder, NODE_NAME, tempDir } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { container, isReady, pod, PODS, POLITE } from '../cluster/support.js';
import { soon } from './lab.js';

export const sha256 = (text) => createHash('sha256').update(text).digest('hex');
export const isMounted = (path) => mountsUnder(path).includes(path);

/**
 * One story's driver, volumes and pods. All are named after `id`, so that stories can run side by
 * side on one node. A volume's claim is `NAME`, its PersistentVolume `pv-NAME`, its handle `h-NAME`.
 */
export class Scene {
  readonly pods = new Map();
  readonly #names = new Set<string>();
  readonly #handles = new Set<string>();
  readonly #directories = new Set<string>();
  driver: LabCsiDriver;
  /** Kills the agent once each story of the group is at such a point, and starts it again. */
  crash: (whileDown?: () => unknown) => Promise<void>;

  constructor(
    readonly scope,
    readonly lab,
    readonly id: string,
  ) {}

  get handle() {
    return `h-${this.id}`;
  }

  get faults() {
    return this.driver.faults;
  }

  /** `object` is the CSIDriver's spec, or null for none. A driver that is `late` does not listen yet. */
  async addDriver({ object = {}, late = false, ...options } = {}) {
    const name = `${this.id}.example`;
    if (object)
      await this.lab.create(CSI_DRIVERS, {
        metadata: { name },
        spec: { attachRequired: false, ...object },
      });
    this.driver = new LabCsiDriver(this.scope, { rootDir: this.lab.rootDir, name, ...options });
    if (late) return this.driver;
    await this.driver.start();
    await this.driver.registered();
    return this.driver;
  }

  addClaim(spec, { name = this.id, annotations = {} } = {}) {
    this.#names.add(name);
    return addBoundClaim(this.scope, this.lab.plane, name, spec, annotations);
  }

  /** A claim on a volume of the driver, which holds the file `kept`. */
  async addVolume({ name = this.id, csi = {}, annotations = {}, ...spec } = {}) {
    const source = { driver: this.driver.name, volumeHandle: `h-${name}`, ...csi };
    this.#handles.add(source.volumeHandle);
    writeFileSync(join(this.driver.dataOf(source.volumeHandle), 'kept'), 'precious', {
      mode: 0o600,
    });
    await this.addClaim({ csi: source, ...spec }, { name, annotations });
  }

  async addSecret(name, stringData) {
    await this.lab.create('/api/v1/namespaces/default/secrets', { metadata: { name }, stringData });
    return { namespace: 'default', name };
  }

  /** A pod with one volume, `data`, at /data or, as a device, at /dev/data. */
  async addPod({
    name = this.id,
    claim = this.id,
    readOnly = false,
    block = false,
    volume = { persistentVolumeClaim: { claimName: claim, readOnly } },
    mount = {},
    ...spec
  } = {}) {
    const use = block
      ? { volumeDevices: [{ name: 'data', devicePath: '/dev/data' }] }
      : { volumeMounts: [{ name: 'data', mountPath: '/data', ...mount }] };
    const made = await this.lab.create(
      PODS,
      pod(name, {
        nodeName: NODE_NAME,
        hostNetwork: true,
        automountServiceAccountToken: false,
        containers: [container(POLITE, use)],
        volumes: [{ name: 'data', ...volume }],
        ...spec,
      }),
    );
    this.pods.set(name, made);
    return made;
  }

  ready(name = this.id, timeout?) {
    return soon(() => {
      const found = this.lab.watchedPods.get(name);
      if (!isReady(found)) throw new Error(`${name} is not ready: ${whyWaiting(found)}`);
      return found;
    }, timeout);
  }

  async runPod(options = {}) {
    return this.ready((await this.addPod(options)).metadata.name);
  }

  /** What the pod's status says of its container's wait. */
  async whyWaiting(name = this.id) {
    return whyWaiting(await this.lab.getPod(name));
  }

  hasEvent(pattern, name = this.id) {
    return soon(() => {
      const events = [...this.lab.watchedEvents.values()]
        .filter(({ involvedObject }) => involvedObject.name === name)
        .map(({ reason, message }) => `${reason}: ${message}`);
      if (events.some((event) => pattern.test(event))) return;
      throw new Error(`${name} has no Event like ${pattern}, only: ${events.join(' | ')}`);
    });
  }

  /** The pod has no container, and an Event says why. */
  async waits(pattern, name = this.id) {
    await this.hasEvent(pattern, name);
    const { status } = await this.lab.getPod(name);
    expect(status.phase).toBe('Pending');
    expect(status.containerStatuses?.[0].containerID).toBeUndefined();
  }

  async remove(name = this.id, options = {}) {
    await this.lab.remove(`${PODS}/${name}`, options);
  }

  gone(name = this.id, timeout?) {
    return soon(async () => {
      // The watch may not have seen a new pod yet.
      const found = this.lab.watchedPods.get(name) ?? (await this.lab.getPod(name));
      if (found) throw new Error(`${name} has not gone`);
    }, timeout);
  }

  async removePod(name = this.id) {
    await this.remove(name);
    await this.gone(name);
  }

  /** Resolves once the fault has taken so many calls. */
  reached(fault, hits = 1) {
    return soon(() => expect(fault.hits, 'calls that met the fault').toBeGreaterThanOrEqual(hits));
  }

  /** As a resizer leaves a volume that the node has yet to expand. */
  async grow(storage = '2Gi', name = this.id) {
    await this.lab.patch(`${PERSISTENT_VOLUMES}/pv-${name}`, { spec: { capacity: { storage } } });
    await this.lab.patch(`${VOLUME_CLAIMS}/${name}/status`, {
      status: {
        allocatedResources: { storage },
        allocatedResourceStatuses: { storage: 'NodeResizePending' },
        conditions: [{ type: 'FileSystemResizePending', status: 'True' }],
      },
    });
  }

  async claimStatus(name = this.id) {
    return (await this.lab.get(`${VOLUME_CLAIMS}/${name}`)).status;
  }

  podDir(name = this.id) {
    return join(this.lab.rootDir, 'pods', this.pods.get(name).metadata.uid);
  }

  /** Holds `mount` and `vol_data.json`. */
  publishDir(name = this.id, claim = this.id) {
    return join(this.podDir(name), 'volumes/kubernetes.io~csi', `pv-${claim}`);
  }

  /** Holds `globalmount` and `vol_data.json`. */
  stagingDir(handle = this.handle) {
    return join(this.lab.rootDir, 'plugins/kubernetes.io/csi', this.driver.name, sha256(handle));
  }

  /** The calls for a volume, as `Stage`, `Publish` and so on. */
  steps(handle = this.handle) {
    return this.driver
      .callsFor(handle)
      .map(({ method }) => method.replace(/^node|Volume$/g, ''))
      .filter((step) => step !== 'GetVolumeStats');
  }

  /** Whether the Node's list, `volumesInUse` or `volumesAttached`, has the volume. */
  async nodeLists(list, handle = this.handle) {
    const names = ((await this.lab.getNode()).status[list] ?? []).map((each) => each.name ?? each);
    return names.includes(uniqueVolumeName(this.driver.name, handle));
  }

  /** Whether a path is of one of these pods or volumes. */
  owns = (path) => {
    const parts = [
      ...[...this.pods.values()].map(({ metadata }) => metadata.uid),
      ...[...this.#names].map((name) => `pv-${name}`),
      ...(this.driver ? [this.driver.name] : []),
    ];
    return (
      path.split(/[/ "]/).some((part) => parts.includes(part)) ||
      path.includes(`${this.driver?.directory}/`)
    );
  };

  leftovers() {
    return volumeLeftovers(this.lab.rootDir, this.driver ? [this.driver] : []).filter(
      (line) => this.owns(line) && !line.includes(' connections to '),
    );
  }

  /** The rows of the agent's own list that are about this story. */
  async listed() {
    const { volumes } = await this.lab.onBus((bus) => bus.request(listVolumes, null));
    return volumes.filter(({ path }) => this.owns(path));
  }

  logged(pattern) {
    const lines = this.lab.agent.logs().split('\n');
    return lines.filter((line) => this.owns(line) && pattern.test(line));
  }

  /** A directory that holds the file `kept`, which must still be there at the end. */
  addDirectory(parent?) {
    const path = tempDir(this.scope, parent);
    writeFileSync(join(path, 'kept'), 'precious', { mode: 0o600 });
    this.#directories.add(path);
    return path;
  }

  async removePods() {
    const names = [...this.pods.keys()];
    for (const name of names)
      if (await this.lab.getPod(name)) await this.remove(name).catch(unlessGone);
    await Promise.all(names.map((name) => this.gone(name)));
  }

  /** Adds what the driver and the agent have to say to a failure. */
  async explained(error) {
    const calls = (this.driver?.calls ?? []).filter(({ handle }) => handle);
    const lines = [
      ...calls.slice(-20).map(({ method, handle, outcome }) => `${method} ${handle}: ${outcome}`),
      ...(await this.listed().catch(() => [])).map((row) => JSON.stringify(row)),
      ...this.logged(/"level":"(warn|error)"/).slice(-5),
    ];
    error.message += ['', ...lines].join('\n  ');
    return error;
  }

  /** How each story ends: its pods go, nothing of them is left, and all data is still there. */
  async end() {
    await this.removePods();
    await soon(() => expect(this.leftovers()).toEqual([]));
    const ofDriver = [...this.#handles].map((handle) => this.driver.dataOf(handle));
    for (const directory of [...ofDriver, ...this.#directories]) {
      expect(readFileSync(join(directory, 'kept'), 'utf8')).toBe('precious');
    }
    for (const handle of this.#handles) {
      await soon(async () => expect(await this.nodeLists('volumesInUse', handle)).toBe(false));
    }
    if (!this.driver) return;
    expect(this.driver.violations).toEqual([]);
    await soon(() => expect(this.driver.openConnections, 'open connections').toBe(0));
  }
}

function unlessGone(error) {
  if (error.code !== 404) throw error;
}

function whyWaiting(found) {
  const { reason, message } = found?.status.containerStatuses?.[0].state.waiting ?? {};
  return `${reason}: ${message}`;
}
