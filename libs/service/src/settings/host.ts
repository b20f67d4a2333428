import { setting } from '../config/setting.js';
import { listOf, path } from '../config/value-types.js';
import { ipAddress } from './node.js';

export const HOST_SETTINGS = {
  nodeIp: setting({
    about: "The node's addresses, which are those of the default route by default",
    type: listOf(ipAddress),
    default: [],
    flag: 'node-ip',
  }),
  podLogsDir: setting({
    about: "Where containers' logs are written",
    type: path,
    default: '/var/log/pods',
    field: 'podLogsDir',
  }),
};
