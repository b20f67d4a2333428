import { type Inspection, parseHeldFor, type PodLeak, type ServiceName } from '@caulk/contracts';
import { walkCensus } from '@caulk/scope';

export interface Leak {
  kind:
    | 'stuck'
    | 'outlived-pod'
    | 'outlived-plugin'
    | 'unowned-socket'
    | 'no-answer'
    | `orphaned-${PodLeak['kind']}`;
  /** Services that share a process each report its unowned sockets. */
  service: ServiceName;
  message: string;
}

/** `liveRuns` is undefined when pod-runner did not say which pods there are. */
export function findLeaks(
  service: ServiceName,
  { census, goneSockets, unownedSockets, pid }: Inspection,
  liveRuns: ReadonlySet<number> | undefined,
): Leak[] {
  const leaks: Leak[] = [];
  const gone = new Set(goneSockets);
  for (const [path, { state, heldFor, holds }] of walkCensus(census)) {
    const { run, socket } = parseHeldFor(heldFor);
    if (state === 'stuck') {
      const waitsFor = Object.keys(holds).join(', ') || 'a scope inside it';
      const message = `${path} is still closing past its deadline, and waits for: ${waitsFor}`;
      leaks.push({ kind: 'stuck', service, message });
    } else if (run !== undefined && liveRuns && !liveRuns.has(run)) {
      const message = `${path} is held for run ${run}, whose pod is gone`;
      leaks.push({ kind: 'outlived-pod', service, message });
    } else if (socket !== undefined && gone.has(socket)) {
      const message = `${path} is held for the plugin at ${socket}, which is gone`;
      leaks.push({ kind: 'outlived-plugin', service, message });
    }
  }
  for (const socket of unownedSockets) {
    const message = `${service} (process ${pid}) has a socket that no scope owns: ${socket}`;
    leaks.push({ kind: 'unowned-socket', service, message });
  }
  return leaks;
}

const MENDS: Record<Exclude<PodLeak['kind'], 'rule' | 'name'>, string> = {
  sandbox: 'remove it with `crictl rmp -f`',
  mount: 'unmount it',
  cgroup: 'end its processes, and remove it with rmdir',
  directory: 'unmount what is in it, and then delete it',
  logs: 'delete it',
};

export function podLeak({ kind, uid, path }: PodLeak): Leak {
  const leak = (message: string): Leak => ({
    kind: `orphaned-${kind}`,
    service: 'pod-runner',
    message,
  });
  if (kind === 'rule' || kind === 'name') {
    const what =
      kind === 'rule' ? 'the iptables rule' : `in the hosts file of pod ${uid}, the line`;
    return leak(
      `${what} "${path}" belongs to no Service or ready pod: restart the agent, which writes it anew`,
    );
  }
  const message = `the ${kind === 'logs' ? 'log directory' : kind} ${path} belongs to pod ${uid}, which is gone: unless \`caulk status\` says that its removal is under way, ${MENDS[kind]}`;
  return leak(message);
}
