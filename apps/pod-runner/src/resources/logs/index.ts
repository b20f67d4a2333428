import { basename, dirname, join } from 'node:path';
import { isWithin } from '@caulk/env';
import type { Pod } from '@caulk/pod-spec';
import { backoffMs, messageOf, ScopedMap, Wakeup } from '@caulk/scope';
import type { Config, Service } from '@caulk/service';
import { type ContainerIdentity, labelOf } from '../../pod/identity.js';
import { segment } from '../../pod/paths.js';
import { removeTree } from '../mounts.js';
import type { Holder, PodResource, PodRun, ResourceContext } from '../resource.js';
import { removeContainerLogs } from './files.js';
import { type LiveLog, rotateLogs } from './rotation.js';

const MAX_LINK_STEM_BYTES = 251;
const LINK_BACKOFF = { firstDelayMs: 1_000, maxDelayMs: 10_000 };
const POD_LOGS = /^([^_]+)_([^_]+)_(.+)$/;

export function logsOf({ podLogsDir }: Config, { metadata }: Pod, container = ''): string {
  const { namespace, name, uid } = metadata;
  return join(podLogsDir, segment(`${namespace}_${name}_${uid}`), container && segment(container));
}

/** A pod's log files, their rotation, and their links in the directory that collectors read. */
export function logs(context: ResourceContext): PodResource {
  const { env, config, log, scope: owner } = context.service;
  const { disk } = env;
  const runs = new ScopedMap<PodRun, undefined>();
  const started = new Wakeup();
  const running = (): LiveLog[] =>
    [...runs.keys()].flatMap(({ containers }) =>
      containers.flatMap(({ id, state, logPath, startedAt }) =>
        state === 'running' && logPath ? { containerId: id, path: logPath, startedAt } : [],
      ),
    );
  owner.task('log-rotation', '', (task) => rotateLogs(task, context, running, started));

  const filesOf = (
    pod: Pod,
    { id, name, attempt }: ContainerIdentity,
  ): [file: string, link: string] => {
    const stem = `${pod.metadata.name}_${pod.metadata.namespace}_${name}-${id}`;
    const link = segment(`${stem.slice(0, MAX_LINK_STEM_BYTES)}.log`);
    return [join(logsOf(config, pod, name), `${attempt}.log`), join(config.containerLogsDir, link)];
  };
  const makeLink = async (file: string, link: string): Promise<void> => {
    // A release finds the links by the pod's directory, which one that was cut short may have taken.
    await disk.makeDirectory(dirname(file));
    try {
      await disk.symlink(file, link);
    } catch {
      if ((await disk.readLink(link)) === file) return;
      await disk.makeDirectory(config.containerLogsDir);
      // A name that was cut short may be an earlier container's.
      await disk.remove(link);
      await disk.symlink(file, link);
    }
  };
  const removeLinkInto = async (target: string, link: string): Promise<void> => {
    if (isWithin(target, (await disk.readLink(link)) ?? '')) await disk.remove(link);
  };
  const holders = async (): Promise<Holder[]> =>
    (await disk.list(config.podLogsDir)).flatMap(({ name }) => {
      const uid = POD_LOGS.exec(name)?.[3];
      return uid ? { uid, kind: 'logs', path: join(config.podLogsDir, name) } : [];
    });

  return {
    holders,

    prepare: (_scope, { pod }) => disk.makeDirectory(logsOf(config, pod)),
    forSandbox: (_scope, { pod }) => ({ logDirectory: logsOf(config, pod) }),

    async forContainer(_scope, { pod }, { container }) {
      await disk.makeDirectory(logsOf(config, pod, container.name));
      return {};
    },

    async maintain(scope, run) {
      runs.set(scope, run, undefined);
      const ids = (): string[] => run.containers.map(({ id }) => id);
      for (let linked: string[] = [], failures = 0; ;) {
        await run.until(scope, () => ids().some((id) => !linked.includes(id)));
        const added = run.containers.filter(({ id }) => !linked.includes(id));
        started.notify();
        try {
          for (const container of added) await makeLink(...filesOf(run.pod, container));
          linked = [...linked, ...added.map(({ id }) => id)].filter((id) => ids().includes(id));
          failures = 0;
        } catch (error) {
          const message = `log collectors cannot find the pod's logs (${messageOf(error)}): free some disk space. Still trying`;
          if (failures++ === 0) log.warn({ pod: labelOf(run.pod) }, message);
          await scope.sleep(backoffMs(LINK_BACKOFF, failures));
        }
      }
    },

    async releaseContainer({ pod }, container) {
      const [file, link] = filesOf(pod, container);
      await removeLinkInto(file, link);
      await removeContainerLogs(disk, file);
    },

    async release(_scope, uid, kept) {
      if (kept !== 'nothing') return;
      for (const { path } of (await holders()).filter((holder) => holder.uid === uid)) {
        const prefix = basename(path).replace(POD_LOGS, '$2_$1_').slice(0, MAX_LINK_STEM_BYTES);
        for (const { name } of await disk.list(config.containerLogsDir)) {
          if (name.startsWith(prefix))
            await removeLinkInto(path, join(config.containerLogsDir, name));
        }
        await removeTree(disk, path);
      }
    },
  };
}

/** The highest log number plus one, or 0: for when the runtime has lost its records. */
export async function restartCountFromLogs(
  { env, config }: Service,
  pod: Pod,
  container: string,
): Promise<number> {
  return (await env.disk.list(logsOf(config, pod, container))).reduce(
    (next, { name }) => Math.max(next, Number(/^(\d{1,9})\.log/.exec(name)?.[1] ?? -1) + 1),
    0,
  );
}
