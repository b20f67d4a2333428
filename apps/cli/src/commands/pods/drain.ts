import { BusError } from '@caulk/bus';
import { cancelDrain, drain, handBack, podsSnapshot, type PodView } from '@caulk/contracts';
import { hasFinished } from '@caulk/pod-spec';
import { type Scope, Wakeup } from '@caulk/scope';
import { printLines } from '../../output/print.js';
import type { Agent } from '../command.js';
import { detailOf, nameOf, timeLeft } from './summary.js';

/** How long past the deadline the command waits before it names the pods that are left. */
const PATIENCE_MS = 5_000;

export interface DrainOptions {
  timeout?: number;
  critical?: number;
  cancel?: boolean;
  forKubelet?: boolean;
}

export async function runDrain(scope: Scope, agent: Agent, options: DrainOptions): Promise<void> {
  const { bus } = agent;
  const { timeout: timeoutMs, critical: criticalMs, cancel } = options;
  if (cancel) {
    const { wasDraining } = await bus.request(cancelDrain, null);
    printLines(wasDraining ? 'Pods may start again.' : 'The node was not drained.');
    return;
  }
  if (options.forKubelet) {
    await runHandBack(scope, agent);
    printLines('A kubelet can take over the pods that are left: stop Caulk, and start it.');
    return;
  }
  if (timeoutMs === 0) throw new Error('--timeout must be more than 0');
  if (timeoutMs !== undefined && criticalMs !== undefined && criticalMs > timeoutMs) {
    throw new Error('--critical is a part of --timeout, and so must not be longer');
  }
  const { deadline } = await bus.request(drain, { timeoutMs, criticalMs });
  printLines(`Draining the node: ${timeLeft(deadline, Date.now())}.`);
  await untilStopped(scope, agent, deadline, isUnfinished);
  printLines('All pods have stopped. `caulk drain --cancel` starts them again.');
}

/** Stops the static pods that a kubelet would start a second time. */
export async function runHandBack(scope: Scope, agent: Agent): Promise<void> {
  const { runs, deadline } = await agent.bus.request(handBack, null);
  await untilStopped(
    scope,
    agent,
    deadline,
    (view) => isUnfinished(view) && runs.includes(view.run ?? 0),
  );
}

async function untilStopped(
  scope: Scope,
  { bus }: Agent,
  deadline: number,
  isLeft: (view: PodView) => boolean,
): Promise<void> {
  const changed = new Wakeup();
  const pods = bus.follow(scope, podsSnapshot, changed.notify);
  const giveUpAt = Math.max(deadline, Date.now()) + PATIENCE_MS;
  let left: PodView[] | undefined;
  while (left?.length !== 0 && (await changed.wait(scope, giveUpAt - Date.now()))) {
    const before = left ?? [];
    left = pods.current?.pods.filter(isLeft) ?? [];
    const stillThere = new Set(left.map(({ run }) => run));
    printLines(
      ...before.filter(({ run }) => !stillThere.has(run)).map((view) => `stopped ${nameOf(view)}`),
    );
  }
  if (!left) throw pods.failure ?? new BusError('timeout', 'pod-runner did not list its pods');
  if (left.length > 0) {
    const names = left.map((view) => `${nameOf(view)} (${detailOf(view, Date.now())})`);
    throw new Error(
      `these pods have not stopped, and the agent goes on trying: ${names.join('; ')}`,
    );
  }
}

function isUnfinished({ run, pod }: PodView): boolean {
  return run !== undefined && !hasFinished(pod);
}
