import type { Scope } from '@caulk/scope';
import { printError } from '@caulk/service';
import type { Command } from 'commander';
import { table } from '../../output/format.js';
import { printLines } from '../../output/print.js';
import { addCommand, durationArgument } from '../command.js';

const DEFAULT_TIMEOUT_MS = 120_000;

interface Options {
  back?: boolean;
  dryRun?: boolean;
  allowRestarts?: boolean;
  timeout?: number;
}

export function addSwitchCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'switch',
    "Put Caulk in the kubelet's place on a systemd node, or the kubelet back, with its pods running.",
    'caulk switch --dry-run',
    'caulk switch',
    'caulk switch --back',
  )
    .argument('[flags...]', 'with --back: the flags of `caulk up`, if the agent is not running')
    .allowUnknownOption()
    .option('--back', 'return to the kubelet')
    .option('--dry-run', 'only check, and say what would restart')
    .option('--allow-restarts', 'go on even if a static pod must restart')
    .option(
      '--timeout <duration>',
      'how long the new agent has to become healthy, before the old one returns (default: 2m)',
      durationArgument,
    )
    .action((flags: string[], options: Options) => switchNode(scope, flags, options));
}

async function switchNode(scope: Scope, flags: string[], options: Options): Promise<void> {
  if (process.getuid?.() !== 0) throw new Error('only root can switch agents: run it with sudo');
  if (flags.length > 0 && !options.back) {
    throw new Error(
      `switch does not take ${flags.join(' ')}: Caulk gets the kubelet's flags, and more settings go in /etc/caulk/caulk.env`,
    );
  }
  const { planSwitch, planSwitchBack } = await import('./plan.js');
  const { checks, move } = await (options.back ? planSwitchBack(scope, flags) : planSwitch(scope));
  printLines(
    ...table(
      ['RESULT', 'CHECK', 'DETAIL'],
      checks.map(({ result, check, detail }) => [result, check, detail]),
    ),
  );
  const has = (wanted: string): boolean => checks.some(({ result }) => result === wanted);
  if (!move || has('fail')) throw new Error('nothing was changed: mend what has failed above');
  if (has('restart') && !options.allowRestarts) {
    throw new Error('nothing was changed: give --allow-restarts to restart the pods above');
  }
  if (options.dryRun) return;
  const { moveNode } = await import('./move.js');
  await moveNode(scope, { ...move, timeoutMs: options.timeout ?? DEFAULT_TIMEOUT_MS }).catch(
    (error: unknown) => {
      // After Ctrl-C a failure is not printed, and this one says who has the node.
      if (!scope.aborted) throw error;
      printError((error as Error).message);
      process.exitCode = 1;
    },
  );
  if (!scope.aborted) printLines(`The node runs ${move.to.name}, as ${move.to.unit}.`);
}
