import { copyFileSync, mkdirSync } from 'node:fs';
import { cpus, release, totalmem } from 'node:os';
import { delimiter, join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { bundleProgram } from '../../build/program.js';
import { runOk } from '../../lab/process.js';
import { tempDir } from '../../lab/temp-dir.js';
import { POD_PROGRAMS, type ProgramName } from '../../programs/catalog.js';
import { ensurePrograms } from '../../programs/ensure.js';
import { program } from '../../programs/find.js';
import { REPOSITORY } from '../../repository.js';
import { type SandboxNetwork, whyNoSandbox } from '../../sandbox/command.js';
import { runInSandbox } from '../../sandbox/run.js';

export const RESULTS_DIR = join(REPOSITORY, 'results');

/** Runs this script again, in a sandbox of its own, and resolves to its exit code. */
export type Relaunch = (args: readonly string[], network?: SandboxNetwork) => Promise<number>;

/** Gets the programs and bundles the current source. */
export async function prepareLab(
  scope: Scope,
  more: readonly ProgramName[] = [],
): Promise<Relaunch> {
  const programs = ['nats-server', 'kubelet', 'iptables', ...POD_PROGRAMS, ...more] as const;
  const obstacle = (await ensurePrograms(programs))[0] ?? whyNoSandbox();
  if (obstacle) throw new Error(`this needs a real node: ${obstacle}`);
  const directory = tempDir(scope);
  await bundleProgram('caulk', 'apps/cli/src/main.ts', join(directory, 'bundle'));
  mkdirSync(RESULTS_DIR, { recursive: true });

  // PSS divides a page among its users, so an agent that shared the driver's Node would look smaller.
  mkdirSync(join(directory, 'bin'));
  copyFileSync(process.execPath, join(directory, 'bin/node'));
  process.env.PATH = [join(directory, 'bin'), process.env.PATH].join(delimiter);

  const self = [process.execPath, ...process.execArgv, ...process.argv.slice(1, 2)];
  return (args, network) =>
    runInSandbox(scope, [...self, ...args], { network, env: { CAULK_TEST_DIR: directory } });
}

/** One line that says where the figures come from. */
export async function describeMachine(scope: Scope): Promise<string> {
  const versionOf = async (name: 'kubelet' | 'containerd' | 'nats-server'): Promise<string> =>
    `${name} ${/\d+\.\d+\.\d+/.exec(await runOk(scope, program(name), ['--version']))?.[0] ?? '?'}`;
  return [
    `${cpus().length} cores of ${cpus()[0]?.model ?? process.arch}`,
    `${Math.round(totalmem() / 2 ** 30)} GiB`,
    `Linux ${release()}`,
    `Node.js ${process.versions.node}`,
    ...(await Promise.all((['kubelet', 'containerd', 'nats-server'] as const).map(versionOf))),
  ].join(', ');
}
