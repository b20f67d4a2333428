import type { Bus } from '@caulk/bus';
import { findPodLeaks, inspectionOf, podsSnapshot } from '@caulk/contracts';
import { messageOf, type Scope } from '@caulk/scope';
import type { Command } from 'commander';
import { askEachService, ExitCode } from '@caulk/service';
import { findLeaks, type Leak, podLeak } from '../find-leaks.js';
import { printJson, printLines } from '../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from './command.js';

/** Longer than the orderly close of a stream whose pod has just gone. */
const SETTLE_MS = 5_000;
const LOOK_AGAIN_MS = 250;
/** Longer than pod-runner waits for a runtime that hangs. */
const ON_NODE_TIMEOUT_MS = 15_000;

export function addLeaksCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'leaks',
    'Exit 1 and name the culprit if the agent holds what it should not.',
    'caulk leaks',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (options: AgentOptions & OutputOptions) => {
      const { bus } = await connectToAgent(scope, options);
      const leaks = await lastingLeaks(scope, bus);
      if (options.output === 'json') printJson({ leaks });
      else if (leaks.length === 0) printLines('No leaks.');
      else for (const { message } of leaks) printLines(message);
      if (leaks.length > 0) throw new ExitCode(1);
    });
}

/** What is on its way out looks like a leak for a moment, so only what stays is one. */
async function lastingLeaks(scope: Scope, bus: Bus): Promise<Leak[]> {
  const deadline = performance.now() + SETTLE_MS;
  let suspects = await look(bus);
  while (suspects.size > 0 && performance.now() < deadline) {
    await scope.sleep(LOOK_AGAIN_MS);
    const now = await look(bus);
    // A service that had not answered was not examined, so its first answer counts whole.
    const unexamined = [...suspects.values()].some(({ kind }) => kind === 'no-answer');
    const earlier = suspects;
    suspects = new Map(
      [...now].filter(([key, { kind }]) => unexamined || kind === 'no-answer' || earlier.has(key)),
    );
  }
  return [...suspects.values()];
}

async function look(bus: Bus): Promise<Map<string, Leak>> {
  const answers = await askEachService(bus, inspectionOf);
  const leaks: Leak[] = [];
  const noAnswer = (error: unknown): undefined => {
    leaks.push({ kind: 'no-answer', service: 'pod-runner', message: messageOf(error) });
    return undefined;
  };
  const onNode = await bus
    .request(findPodLeaks, null, { timeoutMs: ON_NODE_TIMEOUT_MS })
    .catch(noAnswer);
  leaks.push(...(onNode?.leaks ?? []).map(podLeak));
  // Read after the censuses, so that no run in them is newer than this list.
  const liveRuns = await bus
    .fetch(podsSnapshot)
    .then(({ pods }) => new Set(pods.flatMap(({ run }) => run ?? [])), noAnswer);
  const found = answers.flatMap(({ service, reply, failure }): Leak[] =>
    reply
      ? findLeaks(service, reply, liveRuns)
      : [{ kind: 'no-answer', service, message: failure }],
  );
  return new Map([...leaks, ...found].map((leak) => [leak.message, leak]));
}
