import type { Pod } from '@caulk/pod-spec';

export interface SandboxView {
  id: string;
  attempt: number;
  ready: boolean;
  ips: string[];
  runtimeHandler: string;
  createdAt: number;
}

export interface ContainerView {
  id: string;
  name: string;
  sandboxId: string;
  attempt: number;
  /** `unstarted` is what a start that was cut off leaves behind. */
  state: 'unstarted' | 'running' | 'exited' | 'unknown';
  /** Absent while it is unstarted. */
  logPath?: string;
}

/** What the runtime has of one run, newest first. */
export interface RunView {
  sandboxes: SandboxView[];
  containers: ContainerView[];
}

export function isLive({ state }: { state: string }): boolean {
  return state === 'running' || state === 'unknown';
}

/** The one sandbox in which containers may start, if there is such a one. */
export function usableSandbox({ spec }: Pod, { sandboxes }: RunView): SandboxView | undefined {
  const [newest, ...older] = sandboxes;
  if (!newest?.ready || older.some(({ ready }) => ready)) return undefined;
  return spec.hostNetwork || newest.ips.length > 0 ? newest : undefined;
}

export function unstoppedSandboxes(view: RunView, stopped: ReadonlySet<string>): string[] {
  const busy = new Set(view.containers.filter(isLive).map(({ sandboxId }) => sandboxId));
  return view.sandboxes
    .filter(({ id, ready }) => ready || busy.has(id) || !stopped.has(id))
    .map(({ id }) => id);
}

/** What a run no longer needs. The newest dead container of each name stays, for its logs. */
export function garbageOf(view: RunView): { containers: ContainerView[]; sandboxes: string[] } {
  const kept = new Set<string>();
  const containers = view.containers.filter(({ name, state }) => {
    if (state !== 'exited') return state === 'unstarted';
    if (kept.has(name)) return true;
    kept.add(name);
    return false;
  });
  const inUse = new Set(
    view.containers.filter((each) => !containers.includes(each)).map(({ sandboxId }) => sandboxId),
  );
  const sandboxes = view.sandboxes.slice(1).filter(({ id, ready }) => !ready && !inUse.has(id));
  return { containers, sandboxes: sandboxes.map(({ id }) => id) };
}
