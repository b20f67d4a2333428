import type { Inode } from '../env/inode.js';
import { DATA_PATHS, type PodSpec } from '../pod-specs.js';
import { Excuses } from './excuses.js';
import type { Invariant } from './invariant.js';

interface Data {
  spec: PodSpec;
  path: string;
  inode: Inode;
}

/**
 * Each container that starts writes a file in its emptyDirs, and that stays until the manifest goes.
 * One in memory also ends with the power, and with a pod that has finished. So do all of a
 * scheduled pod's, which a drain finishes too.
 */
export const keepsData: Invariant = {
  name: 'keeps-data',
  watch({ kernel, runtime, manifests }, fail) {
    const { files } = kernel;
    const written = new Map<string, Data>();
    const excuses = new Map(
      Object.values(DATA_PATHS).map((mountPath) => [mountPath, new Excuses(manifests)]),
    );
    const inMemory = ({ inode }: Data): boolean => inode.device.type === 'tmpfs';
    const wasDrained = (spec: PodSpec): boolean =>
      [manifests.drain, ...manifests.interruptionsOf(spec)].some((each) => each?.drainMs);
    kernel.events.on('poweredOff', () => {
      for (const [key, data] of written) if (inMemory(data)) written.delete(key);
    });
    runtime.events.on('containerStarted', ({ sandbox, config }) => {
      const spec = manifests.specOf(sandbox);
      for (const { containerPath, hostPath } of config.mounts) {
        if (!excuses.has(containerPath)) continue;
        const [key, path] = [`${spec.id} ${containerPath}`, `${hostPath}/${spec.id}`];
        const earlier = written.get(key);
        if (earlier && earlier.path !== path)
          fail(`${spec.id}'s ${containerPath} has moved to ${hostPath}`);
        const data = earlier ?? { spec, path, inode: files.put(path, 'data') };
        if (inMemory(data) !== (containerPath === DATA_PATHS.memory))
          fail(`${hostPath} is on the wrong medium`);
        written.set(key, data);
      }
    });
    let version = files.version;
    return {
      afterStep() {
        if (version === files.version) return;
        version = files.version;
        for (const [key, data] of written) {
          const { spec, path, inode } = data;
          if (files.find(path) === inode) continue;
          written.delete(key);
          const mountPath = inMemory(data) ? DATA_PATHS.memory : DATA_PATHS.disk;
          const removal = excuses
            .get(mountPath)
            ?.claim(spec, data, ({ drainMs }) => drainMs === undefined);
          const inUse = runtime.running.some(({ sandbox }) => manifests.specOf(sandbox) === spec);
          const mayHaveFinished = spec.scheduled
            ? spec.restartPolicy !== 'Always' || wasDrained(spec)
            : inMemory(data) && spec.restartPolicy !== 'Always';
          if (inUse) fail(`${path} was deleted under a running container`);
          else if (!removal && !mayHaveFinished && manifests.isWanted(spec))
            fail(`${spec.id} is wanted, and lost ${path}`);
        }
      },
    };
  },
};
