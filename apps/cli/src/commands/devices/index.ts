import { listDevices, pluginsSnapshot, socketsSnapshot } from '@caulk/contracts';
import { messageOf, type Scope } from '@caulk/scope';
import { ExitCode, printError } from '@caulk/service';
import type { Command } from 'commander';
import { printJson, printLines } from '../../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from '../command.js';
import { addCheckCommand } from './check/index.js';
import { renderDevices, renderPlugins } from './render.js';

const LIST_TIMEOUT_MS = 60_000;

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

  addCheckCommand(program, scope);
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
