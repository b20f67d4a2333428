import type { Scope } from '@caulk/scope';
import { ExitCode } from '@caulk/service';
import type { Command } from 'commander';
import { printJson, printLines } from '../output/print.js';
import { readStatus } from '../status/read.js';
import { renderStatus } from '../status/render.js';
import {
  addCommand,
  type Agent,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from './command.js';

const WATCH_PERIOD_MS = 1_000;
const CLEAR_SCREEN = '\x1b[H\x1b[2J';

export function addStatusCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'status',
    'Show the node on one screen. Exits 1 if a service is not ready, or cannot do its work.',
    'caulk status',
    'caulk status --watch',
    'caulk status -o json',
  )
    .option('-w, --watch', 'draw it anew each second; as JSON, one line each time')
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (options: AgentOptions & OutputOptions & { watch?: boolean }) => {
      const agent = await connectToAgent(scope, options);
      if (options.watch) return watch(scope, agent, options);
      const status = await readStatus(scope, agent);
      if (options.output === 'json') printJson(status);
      else printLines(...renderStatus(status, Date.now()));
      if (status.services.some(({ healthy }) => !healthy)) throw new ExitCode(1);
    });
}

async function watch(scope: Scope, agent: Agent, { output }: OutputOptions): Promise<void> {
  scope.on(process.stdout, 'error', () => scope.end());
  for (;;) {
    const status = await readStatus(scope, agent);
    scope.throwIfAborted();
    if (output === 'json') {
      printLines(JSON.stringify(status));
    } else {
      if (process.stdout.isTTY) process.stdout.write(CLEAR_SCREEN);
      printLines(...renderStatus(status, Date.now()), '');
    }
    await scope.sleep(WATCH_PERIOD_MS);
  }
}
