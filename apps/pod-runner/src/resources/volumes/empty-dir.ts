import { chmod, chown, mkdir, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { allocatable } from '@caulk/node';
import { type Pod, type Volume, wholeValue } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { atMost, type NodeFacts } from '../../pod/node-facts.js';
import { podHugePages, podLimit } from '../../cri/resources.js';
import { ifPresent } from '../../host/system/files.js';
import { mount, mountTmpfs } from '../mounts.js';

const SET_GROUP_ID = 0o2000;

type EmptyDir = NonNullable<Volume['emptyDir']>;

/** The least of the volume's limit, the pod's memory limit and what the node has for pods. */
export function tmpfsBytes(node: NodeFacts, pod: Pod, { sizeLimit }: EmptyDir): bigint {
  return [wholeValue(sizeLimit), podLimit(pod, 'memory') ?? 0n]
    .filter((limit) => limit > 0n)
    .reduce(atMost, allocatable(node.config, node.machine).memoryBytes);
}

function hugePageSize(pod: Pod, medium: string): bigint {
  const asked = [...podHugePages(pod).keys()];
  const named = /^HugePages-(.+)$/.exec(medium)?.[1];
  const [size, ...others] = named ? asked.filter((each) => each === wholeValue(named)) : asked;
  if (size !== undefined && others.length === 0) return size;
  throw new Error(`the medium ${medium} must match exactly one hugepages resource of the pod`);
}

async function mountMedium(
  scope: Scope,
  node: NodeFacts,
  pod: Pod,
  source: EmptyDir,
  directory: string,
): Promise<void> {
  const { medium = '' } = source;
  if (medium.startsWith('HugePages')) {
    const options = `pagesize=${hugePageSize(pod, medium)},mode=777`;
    return mount(scope, ['-t', 'hugetlbfs', '-o', options, 'hugetlbfs', directory]);
  }
  if (medium !== 'Memory') throw new Error(`there is no emptyDir medium ${medium}`);
  // A size of 0 would mean no limit.
  return mountTmpfs(scope, directory, `size=${tmpfsBytes(node, pod, source) || 1n}`);
}

/** The first call makes it. A later one leaves alone what the pod has done to it. */
export async function prepareEmptyDir(
  scope: Scope,
  node: NodeFacts,
  pod: Pod,
  source: EmptyDir,
  { directory, stateDirectory }: { directory: string; stateDirectory: string },
): Promise<void> {
  const readyFile = join(stateDirectory, 'ready');
  await mkdir(dirname(directory), { recursive: true, mode: 0o750 });
  let fresh = (await mkdir(directory, { recursive: true })) !== undefined;
  if (source.medium && (await stat(directory)).dev === (await stat(dirname(directory))).dev) {
    await ifPresent(rm(readyFile));
    await mountMedium(scope, node, pod, source, directory);
    fresh = true;
  }
  if (!fresh && (await ifPresent(stat(readyFile)))) return;

  const fsGroup = pod.spec.securityContext?.fsGroup;
  const mode = source.medium === 'Memory' ? 0o1777 : 0o777;
  if (fsGroup !== undefined) await chown(directory, -1, fsGroup);
  await chmod(directory, fsGroup === undefined ? mode : mode | SET_GROUP_ID);
  await mkdir(stateDirectory, { recursive: true, mode: 0o750 });
  await writeFile(readyFile, '');
}
