import type { Scope } from '@caulk/scope';
import { ExitCode, parseDuration } from '@caulk/service';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { printJson, printLines } from '../../../output/print.js';
import { addCommand, outputOption, type OutputOptions } from '../../command.js';
import { addDriverFlags, type DriverFlags, readDriverOrder } from './driver-flags.js';
import { type Point, Report } from './report.js';

const DEFAULT_CHECK_TIMEOUT_MS = 10_000;

interface CheckFlags extends OutputOptions, DriverFlags {
  dir?: string;
  allocate?: boolean;
  timeout: number;
}

export function addCheckCommand(program: Command, scope: Scope): void {
  const plugin = addCommand(
    program,
    'plugin',
    'Tools for the author of a plugin.',
    'caulk plugin check ./widget.sock',
  );
  const check = addCommand(
    plugin,
    'check [socket-or-command...]',
    'Test a plugin with no cluster, root or runtime. Exits 1 if a point fails.',
    'caulk plugin check ./plugins_registry/widget.sock --allocate',
    'caulk plugin check --dir ./device-plugins -- ./widget-plugin --verbose',
    'caulk plugin check ./csi.sock --volume-handle vol-1 --attribute tier=fast',
    'caulk plugin check ./plugins_registry/dra.sock --claim default/gpu/UID',
  )
    .option('--dir <dir>', 'serve kubelet.sock here, and wait for the plugin to call Register')
    .option('--allocate', 'also try an allocation of one device, which may reset that device')
    .addOption(
      new Option('--timeout <duration>', 'how long to wait for each thing that the plugin does')
        .argParser(readTimeout)
        .default(DEFAULT_CHECK_TIMEOUT_MS, '10s'),
    )
    .addOption(outputOption());
  addDriverFlags(check).action((words: string[], flags: CheckFlags) =>
    checkPlugin(scope, words, flags),
  );
}

async function checkPlugin(parent: Scope, words: string[], flags: CheckFlags): Promise<void> {
  const { dir, output, allocate = false, timeout: timeoutMs } = flags;
  const [socket] = words;
  const order = await readDriverOrder(flags);
  const print = (point: Point): void => {
    if (output === 'text') printLines(renderPoint(point));
  };
  await using scope = parent.child('plugin-check');
  const report = new Report(scope, print);
  if (dir !== undefined) {
    const { checkDirectory } = await import('./directory.js');
    await checkDirectory(scope, report, dir, words, { allocate, timeoutMs });
  } else if (socket !== undefined && words.length === 1) {
    const { checkSocket } = await import('./socket.js');
    await checkSocket(scope, report, socket, { allocate, timeoutMs }, order);
  } else {
    throw new Error("give the plugin's socket, or --dir DIR for a plugin that dials the kubelet");
  }
  const { passed, points } = report;
  if (output === 'json') printJson({ passed, points });
  if (!passed) throw new ExitCode(1);
}

function readTimeout(text: string): number {
  const timeoutMs = parseDuration(text);
  if (!timeoutMs) throw new InvalidArgumentError('It must be a duration with a unit, such as 30s.');
  return timeoutMs;
}

function renderPoint({ resource, name, outcome, detail }: Point): string {
  return `${outcome.toUpperCase()}  ${name.padEnd(10)}  ${resource === undefined ? '' : `${resource}: `}${detail}`;
}
