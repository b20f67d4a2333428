import { restart } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import type { Command } from 'commander';
import { printJson, printLines } from '../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
  standaloneOnly,
} from './command.js';

/** A pod's images are pulled before it is stopped. */
const TIMEOUT_MS = 10 * 60_000;
const SHORT_NAMES = {
  Pod: 'po',
  Deployment: 'deploy',
  StatefulSet: 'sts',
  DaemonSet: 'ds',
  Job: 'job',
  CronJob: 'cj',
};

interface Options extends AgentOptions, OutputOptions {
  namespace?: string;
}

/** `KIND/NAME` as for kubectl, or `NAMESPACE/NAME` as for `caulk describe`. */
function parseTarget(
  given: string,
  namespace?: string,
): { kind?: string; namespace?: string; name: string } {
  const [name = '', prefix, ...rest] = given.split('/').reverse();
  const word = prefix?.toLowerCase().replace(/\.(apps|batch)$/, '');
  const [kind] =
    Object.entries(SHORT_NAMES).find(([long, short]) =>
      [short, long.toLowerCase(), `${long.toLowerCase()}s`].includes(word ?? ''),
    ) ?? [];
  if (name === '' || rest.length > 0 || (prefix !== undefined && !kind && namespace !== undefined))
    throw new Error(
      `${given} is no pod or workload: write NAME or KIND/NAME, with a kind of ${Object.values(SHORT_NAMES).join(', ')}`,
    );
  return { kind, name, namespace: kind ? namespace : (namespace ?? prefix) };
}

export function addRestartCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'restart <name>',
    'Restart a pod, roll a workload, or run a Job or CronJob now. For a node with no cluster.',
    'caulk restart web',
    'caulk restart statefulset/db -n shop',
    'caulk restart cronjob/backup',
  )
    .option('-n, --namespace <namespace>', 'where two namespaces have the name')
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (given: string, options: Options) => {
      const target = parseTarget(given, options.namespace);
      const { bus } = await connectToAgent(scope, options);
      const restarted = await bus
        .request(restart, { ...target, at: Date.now() }, { timeoutMs: TIMEOUT_MS })
        .catch(standaloneOnly);
      const { kind, namespace, name } = restarted;
      if (options.output === 'json') printJson({ restarted });
      else
        printLines(
          `${kind} ${namespace}/${name} ${kind.endsWith('Job') ? 'is being run' : 'is being restarted'}.`,
        );
    });
}
