import { dirname } from 'node:path';
import type { Channel } from '@caulk/env';
import { realEnv } from '@caulk/env/real';
import { hasStatus } from '@caulk/grpc';
import { quote, step } from '@caulk/plugin-client';
import { CSI_CALL_TIMEOUT_MS, finalCodeOf, withoutSecrets } from '@caulk/plugin-client/csi';
import {
  NodeServiceCapability_RPC_Type as Capability,
  NodeClient,
  type NodeGetVolumeStatsResponse,
  VolumeUsage_Unit as Unit,
} from '@caulk/proto/csi';
import type { Scope } from '@caulk/scope';
import type { VolumeOrder } from './driver-flags.js';
import { checkCsiIdentity, type CsiDriver } from './csi-identity.js';
import { type CsiRequests, csiRequests } from './csi-requests.js';
import { Life } from './life.js';
import { type Report, untilFailure } from './report.js';
import { WorkDirectory } from './work-directory.js';

const MAX_NAMED_LEFTOVERS = 10;

/** Takes a CSI driver through a volume's whole life, with each call twice. */
export async function checkVolume(
  check: Scope,
  report: Report,
  driver: CsiDriver,
  order: VolumeOrder,
  userTimeoutMs: number,
): Promise<void> {
  const timeoutMs = Math.min(userTimeoutMs, CSI_CALL_TIMEOUT_MS);
  const { name, capabilities } = await checkCsiIdentity(check, report, driver, timeoutMs);
  check.throwIfAborted();
  await using life = new Life(check, report);
  const work = await WorkDirectory.makeIn(life.scope, order.workDir);
  const node = realEnv.sockets.connect(life.scope, NodeClient, driver.endpoint);
  const requests = csiRequests(order, name, capabilities, work.path);
  const volume = new Volume(life, node, work, requests, timeoutMs);
  await untilFailure(async () => {
    await volume.stage(order.inline ? 'an inline volume is not staged' : 'it does not stage');
    await volume.publish();
    life.goOn();
    if (capabilities.includes(Capability.GET_VOLUME_STATS)) await volume.stats();
    else life.say('stats', 'skip', 'it gives no figures');
  });
  if (await volume.unpublish()) await volume.unstage();
  else if (requests.stage) life.say('unstage', 'skip', 'the volume may still be published');
  await life.point('leftovers', async () => {
    const left = await work.clear();
    if (left.length === 0) return 'no mount or file is left';
    const more = left.length - MAX_NAMED_LEFTOVERS;
    const named = [...left.slice(0, MAX_NAMED_LEFTOVERS), ...(more > 0 ? [`${more} more`] : [])];
    throw new Error(
      `it left ${named.join(', ')}: an undo must remove what its call made (unmount first if you clear ${work.path} yourself)`,
    );
  });
}

class Volume {
  readonly #life: Life;
  readonly #node: Channel<NodeClient>;
  readonly #work: WorkDirectory;
  readonly #requests: CsiRequests;
  readonly #limit: { timeoutMs: number };
  /** The paths at which a call may have had its effect. */
  readonly #touched = new Set<string>();

  constructor(
    life: Life,
    node: Channel<NodeClient>,
    work: WorkDirectory,
    requests: CsiRequests,
    timeoutMs: number,
  ) {
    this.#life = life;
    this.#node = node;
    this.#work = work;
    this.#requests = requests;
    this.#limit = { timeoutMs };
  }

  async stage(whyNot: string): Promise<void> {
    const request = this.#requests.stage;
    if (!request) {
      this.#life.say('stage', 'skip', whyNot);
      return;
    }
    const path = request.stagingTargetPath;
    await this.#life.must('stage', async () => {
      await this.#work.make(path);
      await this.#twice(path, () =>
        this.#step('NodeStageVolume', this.#node.call('nodeStageVolume', request, this.#limit)),
      );
      return `twice, and the staging path is ${await this.#work.look(path)}`;
    });
  }

  async publish(): Promise<void> {
    const request = this.#requests.publish;
    const path = request.targetPath;
    await this.#life.must('publish', async () => {
      await this.#work.make(dirname(path));
      await this.#twice(path, () =>
        this.#step('NodePublishVolume', this.#node.call('nodePublishVolume', request, this.#limit)),
      );
      const found = await this.#work.look(path);
      if (found === 'a mount') return 'twice, and the target is a mount';
      if (found === 'files') return 'twice, and the target has data but is no mount';
      throw new Error(
        `it answered OK, but there is ${found} at ${path}: mount the volume there (a driver in a container needs --work-dir at the same path, with Bidirectional propagation)`,
      );
    });
  }

  async stats(): Promise<void> {
    const { volumeId, targetPath: volumePath } = this.#requests.publish;
    const request = { volumeId, volumePath, stagingTargetPath: '' };
    const ask = (): Promise<NodeGetVolumeStatsResponse> =>
      this.#step('NodeGetVolumeStats', this.#node.call('nodeGetVolumeStats', request, this.#limit));
    await this.#life.point('stats', async () => {
      await ask();
      const { usage, volumeCondition } = await this.#life.repeat(ask);
      const figures = usage.map(({ unit, used, available, total }) => {
        if (unit !== Unit.BYTES && unit !== Unit.INODES) {
          throw new Error('a figure has no unit: give BYTES or INODES');
        }
        if (used < 0 || available < 0 || total < 0) {
          throw new Error('a figure is negative: leave out what is not known');
        }
        return `${used} of ${total} ${Unit[unit].toLowerCase()} used`;
      });
      if (volumeCondition?.abnormal) figures.push(`abnormal: ${quote(volumeCondition.message)}`);
      if (figures.length === 0 && !volumeCondition) {
        throw new Error('the answer is empty: give the usage, or do not offer GET_VOLUME_STATS');
      }
      return figures.join(', ') || 'it gives only the condition';
    });
  }

  /** Resolves to whether the volume is known not to be published. */
  unpublish(): Promise<boolean> {
    const { volumeId, targetPath } = this.#requests.publish;
    const request = { volumeId, targetPath };
    return this.#undo('unpublish', targetPath, () =>
      this.#step(
        'NodeUnpublishVolume',
        this.#node.call('nodeUnpublishVolume', request, this.#limit),
      ),
    );
  }

  async unstage(): Promise<void> {
    if (!this.#requests.stage) return;
    const { volumeId, stagingTargetPath } = this.#requests.stage;
    const request = { volumeId, stagingTargetPath };
    await this.#undo('unstage', stagingTargetPath, () =>
      this.#step('NodeUnstageVolume', this.#node.call('nodeUnstageVolume', request, this.#limit)),
    );
  }

  async #twice(path: string, call: () => Promise<unknown>): Promise<void> {
    this.#touched.add(path);
    try {
      await call();
    } catch (error) {
      // A refusal may mean that the volume is in use elsewhere, which an undo could disturb.
      const refused = finalCodeOf((error as Error).cause) !== undefined;
      if (refused && this.#work.mounts(path).length === 0) this.#touched.delete(path);
      throw error;
    }
    const before = this.#work.mounts(path);
    await this.#life.repeat(call);
    if (this.#work.mounts(path).length > before.length) {
      throw new Error(
        `it is not idempotent: the second call mounted ${path} again (look in the mount table first)`,
      );
    }
  }

  /** Resolves to whether it is undone, even if the point fails. */
  async #undo(name: string, path: string, call: () => Promise<unknown>): Promise<boolean> {
    if (!this.#touched.has(path)) return true;
    let undone = false;
    const isClear = (): boolean => this.#work.mounts(path).length === 0;
    await this.#life.point(name, async () => {
      await this.#life.whenFree(this.#limit.timeoutMs, call);
      undone = isClear();
      if (!undone) {
        // A driver that has mounted twice may unmount twice.
        await call();
        undone = isClear();
        throw new Error(`it answered OK, but ${path} was still mounted: unmount it first`);
      }
      await this.#life.repeat(call);
      return 'twice';
    });
    return undone;
  }

  /** A driver's error may quote the request. */
  #step<T>(what: string, call: Promise<T>): Promise<T> {
    const secrets = Object.values(this.#requests.publish.secrets);
    const hidden = call.catch((error: unknown) => {
      if (hasStatus(error)) error.details = withoutSecrets(error.details, secrets, '[secret]');
      throw error;
    });
    return step(what, this.#limit.timeoutMs, hidden);
  }
}
