import { isIP } from 'node:net';
import { hostname } from 'node:os';
import { optionalSetting, setting } from '../config/setting.js';
import {
  duration,
  oneOf,
  path,
  port,
  text,
  textThat,
  type ValueType,
} from '../config/value-types.js';

const DNS_NAME = /^[a-z\d]([a-z\d-]*[a-z\d])?(\.[a-z\d]([a-z\d-]*[a-z\d])?)*$/;

const nodeName: ValueType<string> = {
  expects: 'a host name: letters, digits, "-" and "."',
  read: (value) => {
    const name = typeof value === 'string' ? value.trim().toLowerCase() : '';
    return name.length <= 253 && DNS_NAME.test(name) ? name : undefined;
  },
};

const endpoint = textThat(
  'a Unix socket, such as unix:///run/containerd/containerd.sock',
  (value) => /^(unix:\/\/)?\/./.test(value),
);

export const ipAddress = textThat('an IP address', (value) => isIP(value) !== 0);

/** What every service needs. */
export const NODE_SETTINGS = {
  config: optionalSetting({ about: 'A KubeletConfiguration file', type: path, flag: 'config' }),
  configDir: optionalSetting({
    about: 'A directory of *.conf files that are laid over the config file',
    type: path,
    flag: 'config-dir',
  }),
  rootDir: setting({
    about: 'Where sockets, state and pod directories are',
    type: path,
    default: '/var/lib/kubelet',
    flag: 'root-dir',
  }),
  nodeName: setting({
    about: "The node's name, which is the host name by default",
    type: nodeName,
    default: hostname().trim().toLowerCase(),
    flag: 'hostname-override',
  }),
  nats: optionalSetting({
    about: 'A broker to use in place of a private one, as nats://USER:PASSWORD@HOST:PORT',
    type: text,
    flag: 'nats',
    secret: true,
  }),
  natsServer: setting({
    about: 'The program that runs the private broker',
    type: text,
    default: 'nats-server',
    flag: 'nats-server',
  }),
  logLevel: setting({
    about: 'The least severe level that is logged',
    type: oneOf('debug', 'info', 'warn', 'error', 'silent'),
    default: 'info',
    flag: 'log-level',
  }),
  healthzPort: setting({
    about: 'The port on which `caulk up` serves /healthz, /readyz and /metrics; 0 turns them off',
    type: port,
    default: 10248,
    flag: 'healthz-port',
    field: 'healthzPort',
    zeroIsAValue: true,
  }),
  healthzBindAddress: setting({
    about: 'The address of the plain HTTP health and metrics ports',
    type: ipAddress,
    default: '127.0.0.1',
    flag: 'healthz-bind-address',
    field: 'healthzBindAddress',
  }),
  servicePort: optionalSetting({
    about:
      'The port on which a service that runs alone serves its own /healthz, /readyz and /metrics',
    type: port,
    flag: 'service-port',
  }),
  containerRuntimeEndpoint: setting({
    about: "The container runtime's socket",
    type: endpoint,
    default: 'unix:///run/containerd/containerd.sock',
    flag: 'container-runtime-endpoint',
    field: 'containerRuntimeEndpoint',
  }),
  imageServiceEndpoint: optionalSetting({
    about: "The image service's socket, if it is not the runtime's",
    type: endpoint,
    flag: 'image-service-endpoint',
    field: 'imageServiceEndpoint',
  }),
  runtimeRequestTimeoutMs: setting({
    about: 'The deadline of a call to the runtime, other than a pull, a stop or a stream',
    type: duration,
    default: 120_000,
    flag: 'runtime-request-timeout',
    field: 'runtimeRequestTimeout',
  }),
};
