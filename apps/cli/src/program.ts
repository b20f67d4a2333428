import type { Scope } from '@caulk/scope';
import { Command } from 'commander';
import manifest from '../package.json' with { type: 'json' };
import { addStartCommands } from './commands/start.js';

/** `scope` closes at Ctrl-C, and when the command returns. `wanted` is the first argument. */
export async function createProgram(scope: Scope, wanted?: string): Promise<Command> {
  const program = new Command('caulk')
    .description('A Kubernetes node agent that does not leak.')
    .version(manifest.version)
    .enablePositionalOptions()
    .exitOverride();
  addStartCommands(program, scope);
  // An agent would hold the other commands in memory for months.
  if (program.commands.some((command) => command.name() === wanted)) return program;
  const { CLIENT_COMMANDS } = await import('./commands/index.js');
  for (const add of CLIENT_COMMANDS) add(program, scope);
  return program;
}
