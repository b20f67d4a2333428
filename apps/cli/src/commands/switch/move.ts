import { messageOf, Scope } from '@caulk/scope';
import { printLines } from '../../output/print.js';
import { connectToAgent } from '../command.js';
import { runHandBack } from '../pods/drain.js';
import type { AgentUnit } from './agents.js';
import { awaitHealth, type Watched } from './health.js';
import { listStatic, stopSandboxes } from './sandboxes.js';

const RETURN_TIMEOUT_MS = 120_000;

export interface Move extends Watched {
  from: AgentUnit;
  to: AgentUnit;
  timeoutMs: number;
}

/** The kubelet starts its own copy of a static pod before it stops one that it does not know. */
async function stopCaulk(parent: Scope, { config }: Watched, caulk: AgentUnit): Promise<void> {
  await using scope = parent.child('stop-caulk');
  await connectToAgent(scope, config)
    .then((agent) => runHandBack(scope, agent))
    // Going back must work with an agent that does not.
    .catch(() => undefined);
  await caulk.stop(scope);
  await stopSandboxes(scope, config, (await listStatic(scope, config)).unknownToKubelet);
}

/** Resolves to why `to` is not healthy, if it is not. */
async function swap(
  scope: Scope,
  move: Move,
  { mustStart }: { mustStart: boolean },
): Promise<string | undefined> {
  const { from, to, timeoutMs } = move;
  printLines(`Stopping ${from.name}.`);
  await (from.name === 'Caulk' ? stopCaulk(scope, move, from) : from.stop(scope)).catch(
    (error: unknown) => {
      if (!mustStart) throw error;
      printLines(`That failed: ${messageOf(error)}`);
    },
  );
  printLines(`Starting ${to.name}.`);
  const since = scope.clock.now();
  await to.start(scope);
  return awaitHealth(scope, to, move, { since, timeoutMs });
}

/** Puts one agent in the other's place. If that fails or is interrupted, the old one comes back. */
export async function moveNode(scope: Scope, move: Move): Promise<void> {
  const { from, to } = move;
  const failure = await swap(scope, move, { mustStart: false }).catch(messageOf);
  if (failure === undefined) return;
  const cause = scope.aborted
    ? 'the switch was interrupted'
    : `${to.name} is not healthy (${failure})`;
  printLines(`Returning to ${from.name}, as ${cause}.`);
  // Its own root: neither Ctrl-C nor a lost terminal may leave the node without an agent.
  await using undoing = Scope.root('return');
  const back = {
    ...move,
    from: to,
    to: from,
    cluster: undefined,
    timeoutMs: Math.max(move.timeoutMs, RETURN_TIMEOUT_MS),
  };
  const second = await swap(undoing, back, { mustStart: true }).catch(messageOf);
  const state =
    second === undefined
      ? `${from.name} runs the node again`
      : `${from.name} is not healthy either (${second})`;
  throw new Error(`${cause}, and ${state}. See \`journalctl -u ${to.unit}\``);
}
