import { dirname } from 'node:path';
import type { Disk } from '@caulk/env';
import { allContainers, everyContainer, type Pod } from '@caulk/pod-spec';
import type { ContainerStatus } from '@caulk/proto/cri';
import { messageOf } from '@caulk/scope';
import { ANNOTATION, DEFAULT_MESSAGE_PATH } from '../cri/labels.js';
import { PodPaths } from '../pod/paths.js';
import { startFailure } from '../pod/redaction.js';
import { NOTHING_OF_ITS_OWN, type PodResource, type ResourceContext } from './resource.js';

const MAX_FILE_BYTES = 4096;
const MAX_LOG_BYTES = 2048;
const MAX_LOG_LINES = 80;
const MAX_POD_BYTES = 12 * 1024;
/** Room for the bytes that are kept, and for each line's time and tags. */
const LOG_WINDOW_BYTES = 64 * 1024;

/** A fresh file for each container, which it can write as any user. */
export function terminationLog({ service: { env, config }, node }: ResourceContext): PodResource {
  return {
    ...NOTHING_OF_ITS_OWN,

    async forContainer(_scope, { pod }, { container, restartCount }) {
      const hostPath = new PodPaths(config, pod.metadata.uid).messageFile(
        container.name,
        restartCount,
      );
      await env.disk.makeDirectory(dirname(hostPath), 0o750);
      await env.disk.write(hostPath, '', { mode: 0o666 });
      const containerPath = container.terminationMessagePath ?? DEFAULT_MESSAGE_PATH;
      return { mounts: [{ containerPath, hostPath, selinuxRelabel: node.machine.seLinux }] };
    },

    releaseContainer: ({ pod }, { name, attempt }) =>
      env.disk.remove(new PodPaths(config, pod.metadata.uid).messageFile(name, attempt)),
  };
}

/** The end of what a container printed, from the end of its CRI log. */
function printedTail(log: Buffer): Buffer {
  const lines = log.toString('latin1').split('\n').slice(0, -1).slice(-MAX_LOG_LINES);
  const printed = lines.map((line) => {
    const [prefix, tag] = /^\S+ std(?:out|err) ([FP])\S* /.exec(line) ?? [];
    return prefix ? line.slice(prefix.length) + (tag === 'F' ? '\n' : '') : '';
  });
  return Buffer.from(printed.join(''), 'latin1').subarray(-MAX_LOG_BYTES);
}

async function ownMessage(disk: Disk, status: ContainerStatus): Promise<Buffer | undefined> {
  const { annotations, mounts, exitCode, reason, logPath } = status;
  const mount = mounts.findLast(
    (each) => each.containerPath === annotations[ANNOTATION.messagePath],
  );
  const written = mount && (await disk.readTail(mount.hostPath, MAX_FILE_BYTES));
  const fallsBack =
    annotations[ANNOTATION.messagePolicy] === 'FallbackToLogsOnError' &&
    exitCode !== 0 &&
    reason !== 'ContainerCannotRun';
  if (written?.length || !fallsBack) return written;
  return printedTail((await disk.readTail(logPath, LOG_WINDOW_BYTES)) ?? Buffer.of());
}

function runtimeMessage(pod: Pod, { message, reason, metadata }: ContainerStatus): string {
  const { container } =
    everyContainer(pod).find((each) => each.container.name === metadata?.name) ?? {};
  const neverRan = reason === 'StartError' || reason === 'ContainerCannotRun';
  return container && neverRan ? startFailure(container, message) : message;
}

/** The runtime's message, then the container's file or the tail of its log. It never rejects. */
export async function readTerminationMessage(
  disk: Disk,
  pod: Pod,
  status: ContainerStatus,
): Promise<string> {
  const own = await ownMessage(disk, status).then(
    (bytes) => bytes?.toString(),
    (error: unknown) => `the termination message cannot be read: ${messageOf(error)}`,
  );
  const message = [runtimeMessage(pod, status), own].filter(Boolean).join(': ');
  const share = Math.floor(MAX_POD_BYTES / allContainers(pod).length);
  return Buffer.from(message).toString('utf8', 0, share);
}
