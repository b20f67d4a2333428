import { resolve } from 'node:path';
import { type Bus, BusError, connectBus } from '@caulk/bus';
import { busNamespace, SERVICES } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { messageOf, type Scope, TimeoutError } from '@caulk/scope';
import {
  type BusAddress,
  busAddressFile,
  isRunning,
  parseDuration,
  privateBrokerDial,
  SETTINGS,
} from '@caulk/service';
import { type Command, InvalidArgumentError, Option } from 'commander';

const DISK_TIMEOUT_MS = 5_000;

export interface AgentOptions {
  rootDir: string;
}

export interface OutputOptions {
  output: 'text' | 'json';
}

/** A running agent, as a command sees it. */
export interface Agent {
  bus: Bus;
  rootDir: string;
  nodeName: string;
}

/** A command whose help ends with examples. */
export function addCommand(
  parent: Command,
  usage: string,
  description: string,
  ...examples: string[]
): Command {
  const help = ['', 'Examples:', ...examples.map((example) => `  ${example}`)].join('\n');
  return parent.command(usage).description(description).addHelpText('after', help);
}

/** Gives `AgentOptions`. */
export function rootDirOption(): Option {
  return new Option('--root-dir <dir>', "the agent's root directory")
    .env('CAULK_ROOT_DIR')
    .default(SETTINGS.rootDir.default);
}

/** Gives `OutputOptions`. */
export function outputOption(): Option {
  return new Option('-o, --output <format>', 'json is for scripts')
    .choices(['text', 'json'])
    .default('text');
}

export function durationArgument(text: string): number {
  const durationMs = parseDuration(text);
  if (durationMs === undefined) throw new InvalidArgumentError('Give a unit, such as 30s or 2m.');
  return durationMs;
}

/** Joins the bus of the agent that runs in the root directory. */
export async function connectToAgent(scope: Scope, options: AgentOptions): Promise<Agent> {
  const rootDir = resolve(options.rootDir || SETTINGS.rootDir.default);
  const notRunning = `no agent is running in ${rootDir}: start one with \`caulk up\`, or give its --root-dir`;
  const address = await readBusAddress(scope, rootDir);
  if (!address) throw new Error(notRunning);
  const { url, nodeName } = address;
  try {
    const dial = privateBrokerDial(realEnv, rootDir, address);
    const namespace = busNamespace(nodeName);
    const bus = await connectBus(scope, { url, dial, name: 'cli', namespace });
    return { bus, rootDir, nodeName };
  } catch (error) {
    if (!(error instanceof BusError && error.code === 'unavailable')) throw error;
    if (!(await isAnyPartRunning(scope, rootDir))) throw new Error(notRunning, { cause: error });
    const mend = address.serverName
      ? 'The agent replaces it within seconds: try again, or see its log'
      : 'Restart the broker';
    throw new Error(
      `the agent in ${rootDir} is running, but its broker is frozen or down: ${error.message}. ${mend}`,
      { cause: error },
    );
  }
}

/** For the failure of a request that a cluster's node does not answer. */
export function standaloneOnly(cause: unknown): never {
  if (!(cause instanceof BusError && cause.code === 'unavailable')) throw cause;
  throw new Error(`${cause.message}: this command needs a running agent that has no --kubeconfig`, {
    cause,
  });
}

async function isAnyPartRunning(scope: Scope, rootDir: string): Promise<boolean> {
  for (const part of ['agent', 'broker', ...SERVICES]) {
    if (await isRunning(scope, realEnv, rootDir, part).catch(() => false)) return true;
  }
  return false;
}

async function readBusAddress(scope: Scope, rootDir: string): Promise<BusAddress | undefined> {
  try {
    return await scope.wait(busAddressFile(realEnv, rootDir).read(), DISK_TIMEOUT_MS);
  } catch (cause) {
    if (cause instanceof TimeoutError) {
      throw new Error(`the disk of ${rootDir} hangs: see \`dmesg\``, { cause });
    }
    const denied = (cause as NodeJS.ErrnoException).code === 'EACCES';
    const mend = denied ? 'run this as the user that runs the agent (sudo?)' : 'check --root-dir';
    throw new Error(`cannot read ${rootDir} (${messageOf(cause)}): ${mend}`, { cause });
  }
}
