import { optionalSetting, setting } from '../config/setting.js';
import { integer, oneOf, textThat } from '../config/value-types.js';

const cgroupName = textThat(
  'a cgroup, such as /kubelet',
  (value) => /^[\w./@:\\-]+$/.test(value) && !value.split('/').includes('..'),
);

/** The agent's own process, and the others of the machine. */
export const PROCESS_SETTINGS = {
  loggingFormat: optionalSetting({
    about: 'The form of the log, which by default is text on a terminal and JSON elsewhere',
    type: oneOf('json', 'text'),
    flag: 'logging-format',
    field: 'logging.format',
  }),
  logVerbosity: setting({
    about: "The kubelet's log level. From 4 up it means debug, unless --log-level is given",
    type: integer(0),
    default: 0,
    flag: 'v',
    field: 'logging.verbosity',
  }),
  oomScoreAdj: optionalSetting({
    about:
      "The agent's oom_score_adj. By default a cluster's node has -999, and any other keeps its own",
    type: integer(-1000, 1000),
    flag: 'oom-score-adj',
    field: 'oomScoreAdj',
    zeroIsAValue: true,
  }),
  maxOpenFiles: optionalSetting({
    about: "What the agent's limit of open files is raised to, if it is lower",
    type: integer(0),
    flag: 'max-open-files',
    field: 'maxOpenFiles',
  }),
  kubeletCgroups: optionalSetting({
    about: "The cgroup that the agent moves to, unless that is another systemd service's",
    type: cgroupName,
    flag: 'kubelet-cgroups',
    field: 'kubeletCgroups',
  }),
  systemCgroups: optionalSetting({
    about: 'The cgroup that processes in the root cgroup are moved to, but for init and the kernel',
    type: cgroupName,
    flag: 'system-cgroups',
    field: 'systemCgroups',
  }),
};
