import { BusError } from '@caulk/bus';
import { podsSnapshot, type PodView } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { type Command, Option } from 'commander';
import { printJson, printLines } from '../../output/print.js';
import {
  addCommand,
  type Agent,
  type AgentOptions,
  connectToAgent,
  durationArgument,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from '../command.js';
import { eventsOf, findPod, renderEvents, renderPod } from './describe.js';
import { type DrainOptions, runDrain } from './drain.js';
import { nameOf, renderPods } from './summary.js';

export function addPodCommands(program: Command, scope: Scope): void {
  addCommand(
    program,
    'pods',
    'List the pods, and why each one waits or what its stop waits for.',
    'caulk pods',
    'caulk pods -o json',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (options: AgentOptions & OutputOptions) => {
      const pods = await readPods(await connectToAgent(scope, options));
      if (options.output === 'json') printJson({ pods });
      else printLines(...(pods.length > 0 ? renderPods(pods, Date.now()) : ['No pods.']));
    });

  addCommand(
    program,
    'describe <pod>',
    "Show one pod's containers, conditions and latest events.",
    'caulk describe web',
    'caulk describe kube-system/etcd-node1 -o json',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (name: string, options: AgentOptions & OutputOptions) => {
      const agent = await connectToAgent(scope, options);
      const pods = findPod(await readPods(agent), name, agent.nodeName);
      // A broker with no history must not hide the pod.
      const events = eventsOf(await agent.bus.history().catch(() => []), pods);
      if (options.output === 'json') {
        printJson({ pods, events });
        return;
      }
      const now = Date.now();
      const runs = pods.flatMap((view, index) => [
        ...(index > 0 ? [''] : []),
        ...renderPod(view, now),
      ]);
      printLines(...runs, ...renderEvents(events, now));
    });

  addCommand(
    program,
    'drain',
    'Stop all pods in priority order, as before a shutdown. Exits 1 if any is left.',
    'caulk drain --timeout 60s && systemctl poweroff',
    'caulk drain --cancel',
  )
    .option('--timeout <duration>', 'when all pods must be gone (default: 30s)', durationArgument)
    .option(
      '--critical <duration>',
      'the part of that time that is kept for critical pods (default: a third)',
      durationArgument,
    )
    .addOption(
      new Option(
        '--for-kubelet',
        'stop only the static pods that a kubelet would start a second time',
      ).conflicts(['timeout', 'critical', 'cancel']),
    )
    .addOption(new Option('--cancel', 'let pods start again').conflicts(['timeout', 'critical']))
    .addOption(rootDirOption())
    .action(async (options: AgentOptions & DrainOptions) => {
      await runDrain(scope, await connectToAgent(scope, options), options);
    });
}

/** By name. The sort is stable, so a predecessor stays ahead of its successor. */
async function readPods({ bus }: Agent): Promise<PodView[]> {
  try {
    const { pods } = await bus.fetch(podsSnapshot);
    return pods.toSorted((a, b) => nameOf(a).localeCompare(nameOf(b)));
  } catch (cause) {
    if (!(cause instanceof BusError)) throw cause;
    throw new Error(`cannot list the pods, as ${cause.message}: see \`caulk status\``, { cause });
  }
}
