import { listDevices, pluginsSnapshot, socketsSnapshot } from '@caulk/contracts';
import { messageOf, type Scope } from '@caulk/scope';
import { ExitCode, parseDuration, printError } from '@caulk/service';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { printJson, printLines } from '../../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from '../command.js';
import { type Point, Report } from './check/report.js';
import { addDriverFlags, type DriverFlags, readDriverOrder } from './driver-flags.js';
import { renderDevices, renderPlugins, renderPoint } from './render.js';

const DEFAULT_CHECK_TIMEOUT_MS = 10_000;
const LIST_TIMEOUT_MS = 60_000;

interface CheckFlags extends OutputOptions, DriverFlags {
  dir?: string;
  allocate?: boolean;
  timeout: number;
}

export function addDeviceCommands(program: Command, scope: Scope): void {
  addCommand(
    program,
    'plugins',
    'List the plugins, with the state and last error of each.',
    'caulk plugins',
    'caulk plugins -o json',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action((options: AgentOptions & OutputOptions) => showPlugins(scope, options));

  addCommand(
    program,
    'devices [resource]',
    'List the devices, with the health and holder of each.',
    'caulk devices',
    'caulk devices nvidia.com/gpu -o json',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action((resource: string | undefined, options: AgentOptions & OutputOptions) =>
      showDevices(scope, resource, options),
    );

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

async function showPlugins(scope: Scope, options: AgentOptions & OutputOptions): Promise<void> {
  const { bus } = await connectToAgent(scope, options);
  const [{ plugins }, watcherFailure] = await Promise.all([
    bus.fetch(pluginsSnapshot),
    bus.fetch(socketsSnapshot).then(() => undefined, messageOf),
  ]);
  if (options.output === 'json') printJson({ plugins });
  else printAll(renderPlugins(plugins));
  if (watcherFailure === undefined) return;
  printError(`${watcherFailure}, so the plugins in plugins_registry may be missing or out of date`);
  throw new ExitCode(1);
}

async function showDevices(
  scope: Scope,
  resource: string | undefined,
  options: AgentOptions & OutputOptions,
): Promise<void> {
  const { bus } = await connectToAgent(scope, options);
  const { devices } = await bus.request(listDevices, { resource }, { timeoutMs: LIST_TIMEOUT_MS });
  if (resource !== undefined && devices.length === 0) {
    throw new Error(
      `this node has no devices of ${resource}: \`caulk plugins\` lists the resources`,
    );
  }
  if (options.output === 'json') printJson({ devices });
  else printAll(renderDevices(devices));
}

/** In slices, as a call cannot take a hundred thousand arguments. */
function printAll(lines: string[]): void {
  for (let start = 0; start < lines.length; start += 1_000)
    printLines(...lines.slice(start, start + 1_000));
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
    const { checkDirectory } = await import('./check/directory.js');
    await checkDirectory(scope, report, dir, words, { allocate, timeoutMs });
  } else if (socket !== undefined && words.length === 1) {
    const { checkSocket } = await import('./check/socket.js');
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
