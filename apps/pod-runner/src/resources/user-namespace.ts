import { join } from 'node:path';
import { onHost } from '@caulk/env';
import type { IDMapping } from '@caulk/proto/cri';
import { Gate } from '@caulk/scope';
import * as z from 'zod';
import { PodPaths } from '../pod/paths.js';
import { handlerHas } from '../runtime/features.js';
import {
  NOTHING_OF_ITS_OWN,
  type PodResource,
  type PodRun,
  type ResourceContext,
} from './resource.js';

/** The IDs below are the node's own, and the very last means "nobody" to the kernel. */
const DEFAULT_POOL = { first: 65_536, end: 2 ** 32 - 1 };

const mapping = z.object({
  hostId: z.int().positive(),
  containerId: z.literal(0),
  length: z.int().positive(),
});
/** The kubelet's file. */
const stored = z.object({ uidMappings: z.tuple([mapping]) });

export interface IdPool {
  first: number;
  end: number;
}

/** The lowest range of the pool that overlaps none that is taken. */
export function freeRange(
  { first, end }: IdPool,
  length: number,
  taken: readonly IDMapping[],
): IDMapping | undefined {
  let hostId = first;
  for (const other of taken.toSorted((a, b) => a.hostId - b.hostId)) {
    if (hostId + length <= other.hostId) break;
    while (hostId < other.hostId + other.length) hostId += length;
  }
  return hostId + length <= end ? { hostId, containerId: 0, length } : undefined;
}

/** From the text of /etc/subuid and /etc/subgid, where a user `kubelet` has a range. */
export function idPoolOf(subuid = '', subgid = ''): IdPool {
  const [uids = [], gids = []] = [subuid, subgid].map((text) =>
    [...text.matchAll(/^kubelet:(\d+):(\d+)\s*$/gm)].map(([, first, count]) => ({
      first: Number(first),
      end: Number(first) + Number(count),
    })),
  );
  if (uids.length + gids.length === 0) return DEFAULT_POOL;
  const [pool] = uids;
  if (
    pool &&
    uids.length === 1 &&
    pool.first >= DEFAULT_POOL.first &&
    JSON.stringify(uids) === JSON.stringify(gids)
  )
    return pool;
  throw new Error(
    'the user kubelet must have one range, from 65536 up, and the same in /etc/subuid and /etc/subgid',
  );
}

/** A range of the node's IDs for each pod with `hostUsers: false`. The pods' files are the only record. */
export function userNamespace({ service, runtime, objects }: ResourceContext): PodResource {
  const {
    config,
    env: { disk },
  } = service;
  const turn = new Gate(1);
  const fileOf = (uid: string): string => new PodPaths(config, uid).userNamespace;
  const read = async (uid: string): Promise<IDMapping | undefined> => {
    const content = await disk.read(fileOf(uid));
    try {
      return content && stored.parse(JSON.parse(content.toString())).uidMappings[0];
    } catch (cause) {
      // Its range may be in use, and is not known, so no other can safely be given out.
      throw new Error(`${fileOf(uid)} is damaged: remove that pod`, { cause });
    }
  };
  const given = async ({ pod }: PodRun): Promise<{ idMapping?: IDMapping }> => {
    if (pod.spec.hostUsers !== false) return {};
    const idMapping = await read(pod.metadata.uid);
    if (!idMapping) throw new Error(`${fileOf(pod.metadata.uid)} is missing: start the pod anew`);
    return { idMapping };
  };
  const readPool = async (): Promise<IdPool> => {
    const texts = ['/etc/subuid', '/etc/subgid'].map(async (path) =>
      (await disk.read(await onHost(disk, config.hostRoot, path)))?.toString(),
    );
    return idPoolOf(...(await Promise.all(texts)));
  };

  return {
    ...NOTHING_OF_ITS_OWN,

    async prepare(owner, { pod, readySandbox }) {
      if (pod.spec.hostUsers !== false || readySandbox) return;
      // An older runtime would drop the mappings unread, and run the pod as the node's root.
      const handler = await objects.runtimeHandler(owner, pod);
      if (!(await handlerHas(owner, runtime, handler, 'userNamespaces'))) {
        throw new Error(
          'the runtime cannot give a pod a user namespace (hostUsers: false): use containerd 2.0 and runc 1.2, or later',
        );
      }
      await using scope = owner.child('user-namespace');
      await turn.enter(scope);
      if (await read(pod.metadata.uid)) return;
      const taken: IDMapping[] = [];
      for (const { name } of await disk.list(join(config.rootDir, 'pods'))) {
        const other = await read(name);
        if (other) taken.push(other);
      }
      const range = freeRange(await readPool(), config.idsPerPod, taken);
      if (!range)
        throw new Error(
          'no range of IDs is free: give the user kubelet more in /etc/subuid and /etc/subgid',
        );
      await disk.replace(
        fileOf(pod.metadata.uid),
        JSON.stringify({ uidMappings: [range], gidMappings: [range] }),
      );
    },

    forSandbox: (_scope, run) => given(run),
    forContainer: (_scope, run) => given(run),

    async release(_scope, uid, kept) {
      if (kept !== 'data and logs') await disk.remove(fileOf(uid));
    },
  };
}
