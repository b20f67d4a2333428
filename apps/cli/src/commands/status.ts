import type { Scope } from '@caulk/scope';
import type { Command } from 'commander';
import { ExitCode } from '../exit-code.js';
import { printJson, printLines } from '../output/print.js';
import { readStatus } from '../status/read.js';
import { renderStatus } from '../status/render.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from './command.js';

export function addStatusCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'status',
    'Show the node on one screen. Exits 1 if a service is not ready.',
    'caulk status',
    'caulk status -o json',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (options: AgentOptions & OutputOptions) => {
      const status = await readStatus(await connectToAgent(scope, options));
      if (options.output === 'json') printJson(status);
      else printLines(...renderStatus(status));
      if (status.services.some(({ state }) => state !== 'ready')) throw new ExitCode(1);
    });
}
