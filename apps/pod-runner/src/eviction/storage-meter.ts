import { LABEL } from '@caulk/cri';
import { onHost } from '@caulk/env';
import { type CgroupLayout, deviceOf, findDeletedFiles, type MountEntry } from '@caulk/node';
import { usedVolumes } from '@caulk/pod-spec';
import { type ContainerStats, ContainerStatsFilter } from '@caulk/proto/cri';
import { Gate, type Scope } from '@caulk/scope';
import { PodPaths } from '../pod/paths.js';
import { logsOf } from '../resources/logs/index.js';
import { EMPTY_DIR } from '../resources/volumes/places.js';
import type { RunContext } from '../run/context.js';
import type { RunRecord } from '../run/record.js';
import { LIST_TIMEOUT_MS } from '../runtime/listing.js';
import { askPid } from '../runtime/usage.js';
import type { StorageUse } from './storage-limits.js';

/** A walk that takes longer gives up its place, so that a huge volume holds no other pod up. */
const WALKS = { atOnce: 2, longestMs: 1_000 };

export type Unit = 'bytes' | 'inodes';

/** The file system of each place where pods write. Undefined for one that is not known. */
export type Disks = Record<'volumes' | 'logs' | 'layers', string | undefined>;

/** Measures what pods have written. Another process walks their files. */
export class StorageMeter {
  readonly #context: RunContext;
  readonly #layout: CgroupLayout;
  readonly #walks = new Gate(WALKS.atOnce);

  constructor(context: RunContext, layout: CgroupLayout) {
    this.#context = context;
    this.#layout = layout;
  }

  /** Where this process finds the runtime's disk. Undefined while the runtime does not answer. */
  async imageDirectory(): Promise<string | undefined> {
    const {
      service: { env, config },
      facts,
    } = this.#context;
    const directory = await facts.imageDirectory().catch(() => undefined);
    return directory && onHost(env.disk, config.hostRoot, directory);
  }

  async disks(): Promise<Disks> {
    const {
      env: { disk },
      config,
    } = this.#context.service;
    const images = await this.imageDirectory();
    return {
      volumes: await deviceOf(disk, config.rootDir),
      logs: await deviceOf(disk, config.podLogsDir),
      layers: images && (await deviceOf(disk, images)),
    };
  }

  /** The runtime measures the writable layers, about every 10 s. */
  async stats({ signal }: Scope, { pod }: RunRecord): Promise<ContainerStats[]> {
    const filter = ContainerStatsFilter.fromPartial({
      labelSelector: { [LABEL.podUid]: pod.metadata.uid },
    });
    return (
      await this.#context.runtime.call(
        'listContainerStats',
        { filter },
        { signal, timeoutMs: LIST_TIMEOUT_MS },
      )
    ).stats;
  }

  async measure(
    scope: Scope,
    record: RunRecord,
    stats: readonly ContainerStats[],
    unit: Unit,
  ): Promise<StorageUse> {
    const use = await this.#walk(scope, record, unit);
    for (const { name, current } of record.slots) {
      if (!current) continue;
      const layer = stats.find(({ attributes }) => attributes?.id === current.id)?.writableLayer;
      use.layers.set(
        name,
        Number((unit === 'bytes' ? layer?.usedBytes : layer?.inodesUsed)?.value ?? 0),
      );
    }
    await this.#addDeleted(scope, record, use, unit);
    return use;
  }

  async #walk(owner: Scope, { pod, slots }: RunRecord, unit: Unit): Promise<StorageUse> {
    const { env, config } = this.#context.service;
    const paths = new PodPaths(config, pod.metadata.uid);
    const volumes = usedVolumes(pod)
      .filter(({ emptyDir }) => emptyDir && !emptyDir.medium)
      .map(({ name }) => [name, paths.volume(EMPTY_DIR, name)] as const);
    const logs = slots.map(({ name }) => [name, logsOf(config, pod, name)] as const);
    const others = [paths.hostsFile, paths.messages];
    await using turn = owner.child('turn');
    await this.#walks.enter(turn);
    turn.after(WALKS.longestMs, () => turn.end());
    const trees = [...[...volumes, ...logs].map(([, path]) => path), ...others];
    const sizes = await env.disk.usage(owner, trees, unit);
    const byName = (named: (readonly [string, string])[]): Map<string, number> =>
      new Map(named.map(([name, path]) => [name, sizes.get(path) ?? 0]));
    const other = others.reduce((sum, path) => sum + (sizes.get(path) ?? 0), 0);
    return { volumes: byName(volumes), logs: byName(logs), layers: new Map(), other };
  }

  /** No walk finds a file that has been deleted and is still open. */
  async #addDeleted(
    scope: Scope,
    { pod, slots, startTime }: RunRecord,
    use: StorageUse,
    unit: Unit,
  ): Promise<void> {
    const { service, runtime } = this.#context;
    const volumeOf = ({ root }: MountEntry): string | undefined =>
      [...use.volumes.keys()].find((name) =>
        `${root}/`.includes(`/${pod.metadata.uid}/volumes/${EMPTY_DIR}/${name}/`),
      );
    const counts = (mount: MountEntry): boolean =>
      mount.path === '/' || volumeOf(mount) !== undefined;
    const counted = new Set<string>();
    for (const { name, current } of slots) {
      const options = { signal: scope.signal, timeoutMs: LIST_TIMEOUT_MS };
      const pid = current?.state === 'running' && (await askPid(runtime, current.id, options));
      for (const file of pid
        ? await findDeletedFiles(scope, service.env.disk, this.#layout, pid, counts)
        : []) {
        const volume = volumeOf(file.mount);
        // An old one in the container's root is the image's, and was never in the writable layer.
        if (counted.has(file.identity) || (!volume && file.writtenAtMs < startTime)) continue;
        counted.add(file.identity);
        const [amounts, key] = volume ? [use.volumes, volume] : [use.layers, name];
        amounts.set(key, (amounts.get(key) ?? 0) + (unit === 'bytes' ? file.allocatedBytes : 1));
      }
    }
  }
}
