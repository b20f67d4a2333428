import { SERVICES } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { type Setting, SETTINGS, variableOf } from '@caulk/service';
import { Argument, type Command } from 'commander';
import type { Part } from '../agent/run.js';
import { addCommand } from './command.js';

export function addStartCommands(program: Command, scope: Scope): void {
  const up = addCommand(
    program,
    'up',
    'Run the agent until Ctrl-C or SIGTERM. Its pods go on running.',
    'caulk up --pod-manifest-path /etc/kubernetes/manifests',
    'caulk up --config /var/lib/kubelet/config.yaml --split',
  ).option('--split', 'run each service in a process of its own');
  takeSettings(up).action(async (args: string[], { split = false }: { split?: boolean }) => {
    const { up } = await import('../agent/up.js');
    await up(scope, args, split);
  });

  const run = addCommand(
    program,
    'run',
    'Run one service, or the broker, in this process.',
    'caulk run broker',
    'caulk run device-manager --config /var/lib/kubelet/config.yaml',
  ).addArgument(new Argument('<service>').choices([...SERVICES, 'broker']));
  takeSettings(run).action(async (part: Part, args: string[]) => {
    const { run } = await import('../agent/run.js');
    await run(scope, part, args);
  });
}

/** The settings' flags follow the kubelet's rules, so they pass by commander untouched. */
function takeSettings(command: Command): Command {
  return command.argument('[flags...]').allowUnknownOption().addHelpText('after', settingsHelp);
}

function settingsHelp(): string {
  const settings = Object.entries(SETTINGS) as [string, Setting<unknown>][];
  const entries = settings.map(([key, { flag, field, about }]) => {
    const names = [flag && `--${flag}`, variableOf(key), field].filter(Boolean).join(', ');
    return `  ${names}\n      ${about}`;
  });
  return ['', 'Settings (a flag beats a variable, which beats the config file):', ...entries].join(
    '\n',
  );
}
