import { addClaimsCommand } from './claims/index.js';
import { addDeviceCommands } from './devices/index.js';
import { addDoctorCommand } from './doctor.js';
import { addEventsCommand } from './events.js';
import { addInspectCommand } from './inspect.js';
import { addLeaksCommand } from './leaks.js';
import { addPodCommands } from './pods/index.js';
import { addRestartCommand } from './restart.js';
import { addStatusCommand } from './status.js';
import { addStreamCommands } from './streams/index.js';
import { addSwitchCommand } from './switch/index.js';
import { addValidateCommand } from './validate.js';
import { addVolumesCommand } from './volumes.js';

/** All but those that start an agent, in the order of the help. */
export const CLIENT_COMMANDS = [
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
];
