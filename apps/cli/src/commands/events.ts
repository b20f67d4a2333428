import type { EventRecord } from '@caulk/bus';
import { messageOf, type Scope } from '@caulk/scope';
import { parseDuration, printError, untilClosed } from '@caulk/service';
import { type Command, InvalidArgumentError } from 'commander';
import { type EventFilter, matches, podOf } from '../events/filter.js';
import { printLines } from '../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from './command.js';

interface Options extends AgentOptions, OutputOptions, EventFilter {
  follow?: boolean;
  since?: Date;
}

export function addEventsCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'events',
    'Print the lifecycle events, oldest first. As JSON, each is one line.',
    'caulk events --since 10m',
    'caulk events --follow --pod web',
    'caulk events --plugin nvidia.com/gpu -o json',
  )
    .option('-f, --follow', 'go on printing new events')
    .option('--since <duration>', 'only those of the last 30s, 10m or 2h', readSince)
    .option('--pod <name>', 'only those about this pod, as NAME or NAMESPACE/NAME')
    .option('--plugin <name>', 'only those about this plugin or resource')
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action((options: Options) => printEvents(scope, options));
}

function readSince(text: string): Date {
  const durationMs = parseDuration(text);
  if (durationMs === undefined)
    throw new InvalidArgumentError('Write it with a unit, such as 10m.');
  return new Date(Math.max(0, Date.now() - durationMs));
}

async function printEvents(scope: Scope, options: Options): Promise<void> {
  const { bus, nodeName } = await connectToAgent(scope, options);
  const print = (record: EventRecord): void => {
    if (!matches(record, options, nodeName)) return;
    printLines(options.output === 'json' ? JSON.stringify(record) : describe(record));
  };

  // Subscribed before the history is read, so that no event falls between the two.
  const early: EventRecord[] = [];
  let onLive: (record: EventRecord) => unknown = (record) => early.push(record);
  if (options.follow) bus.subscribeAll(scope, (record) => onLive(record));
  const history = await bus.history({ since: options.since }).catch((error: unknown) => {
    if (!options.follow) throw error;
    printError(`${messageOf(error)}: only new events follow`);
    return [];
  });
  history.forEach(print);
  if (!options.follow) return;

  const printed = new Set(history.map(({ id }) => id));
  onLive = (record) => {
    if (!printed.has(record.id)) print(record);
  };
  early.forEach(onLive);
  scope.on(process.stdout, 'error', () => scope.end());
  await untilClosed(scope);
}

function describe(record: EventRecord): string {
  const pod = podOf(record);
  const fields = Object.entries({ ...(record.payload as object), ...(pod && { pod }) }).map(
    ([key, value]: [string, unknown]) => {
      const plain = typeof value === 'string' && /^\S+$/.test(value);
      if (!plain) return `${key}=${JSON.stringify(value)}`;
      return `${key}=${key === 'containerId' ? value.slice(0, 12) : value}`;
    },
  );
  return [record.time, record.name.padEnd(26), ...fields].join(' ');
}
