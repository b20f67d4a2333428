import { basename, dirname, join, relative } from 'node:path';
import { allocatable, mount, mountsWithin } from '@caulk/node';
import { type Pod, type Volume, wholeValue } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { podHugePages, podLimit } from '../../cri/resources.js';
import { atMost, type NodeFacts } from '../../pod/node-facts.js';
import { mountTmpfs } from '../mounts.js';
import type { VolumeContext } from './places.js';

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
  { env, node, pod }: VolumeContext,
  source: EmptyDir,
  directory: string,
): Promise<void> {
  const { medium = '' } = source;
  if (medium.startsWith('HugePages')) {
    const options = `pagesize=${hugePageSize(pod, medium)},mode=777`;
    return mount(scope, env, ['-t', 'hugetlbfs', '-o', options, 'hugetlbfs', directory]);
  }
  if (medium !== 'Memory') throw new Error(`there is no emptyDir medium ${medium}`);
  // A size of 0 would mean no limit.
  return mountTmpfs(scope, env, directory, `size=${tmpfsBytes(node, pod, source) || 1n}`);
}

/** The first call makes it. A later one leaves alone what the pod has done to it. */
export async function prepareEmptyDir(
  scope: Scope,
  context: VolumeContext,
  source: EmptyDir,
  directory: string,
): Promise<void> {
  const {
    env: { disk },
    pod,
    paths,
  } = context;
  const readyFile = join(paths.plugins, relative(paths.volumes, directory), 'ready');
  // Without touching it, as a privileged pod may have mounted anything there.
  const exists = (await disk.list(dirname(directory))).some(
    ({ name }) => name === basename(directory),
  );
  const isMounted = async (): Promise<boolean> =>
    (await mountsWithin(disk, directory)).some((path) =>
      path.endsWith(relative(paths.directory, directory)),
    );
  const needsMount = source.medium && !(await isMounted());
  if (exists && !needsMount && (await disk.stat(readyFile))) return;

  await disk.remove(readyFile);
  await disk.makeDirectory(directory, 0o750);
  if (needsMount) await mountMedium(scope, context, source, directory);
  const gid = pod.spec.securityContext?.fsGroup;
  const mode = source.medium === 'Memory' ? 0o1777 : 0o777;
  await disk.setAccess(directory, { gid, mode: gid === undefined ? mode : mode | SET_GROUP_ID });
  await disk.makeDirectory(dirname(readyFile), 0o750);
  await disk.write(readyFile, '');
}
