import type { Scope } from '@caulk/scope';
import { Command } from 'commander';
import manifest from '../package.json' with { type: 'json' };
import { addClaimsCommand } from './commands/claims/index.js';
import { addDeviceCommands } from './commands/devices/index.js';
import { addDoctorCommand } from './commands/doctor.js';
import { addEventsCommand } from './commands/events.js';
import { addInspectCommand } from './commands/inspect.js';
import { addLeaksCommand } from './commands/leaks.js';
import { addPodCommands } from './commands/pods/index.js';
import { addRestartCommand } from './commands/restart.js';
import { addStartCommands } from './commands/start.js';
import { addStatusCommand } from './commands/status.js';
import { addStreamCommands } from './commands/streams/index.js';
import { addSwitchCommand } from './commands/switch/index.js';
import { addValidateCommand } from './commands/validate.js';
import { addVolumesCommand } from './commands/volumes.js';

/** `scope` closes at Ctrl-C, and when the command returns. */
export function createProgram(scope: Scope): Command {
  const program = new Command('caulk')
    .description('A Kubernetes node agent that does not leak.')
    .version(manifest.version)
    .enablePositionalOptions()
    .exitOverride();
  for (const add of [
    addStartCommands,
    addStatusCommand,
    addEventsCommand,
    addPodCommands,
    addRestartCommand,
    addValidateCommand,
    addDeviceCommands,
    addVolumesCommand,
    addClaimsCommand,
    addStreamCommands,
    addInspectCommand,
    addLeaksCommand,
    addDoctorCommand,
    addSwitchCommand,
  ]) {
    add(program, scope);
  }
  return program;
}
