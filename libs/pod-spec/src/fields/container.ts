import { fieldRef, resourceFieldRef } from './downward.js';
import {
  configKey,
  containerResource,
  descendingPath,
  dnsLabel,
  dnsSubdomain,
  envName,
  headerName,
  ipAddress,
  portName,
  signalName,
  trimmed,
  volumeFilePath,
} from './rules.js';
import { containerSecurity } from './security.js';
import {
  boolean,
  clusterReference,
  defaultsTo,
  integer,
  list,
  map,
  nullable,
  object,
  oneOf,
  opaque,
  port,
  quantity,
  reference,
  required,
  string,
} from './shape.js';

const portNumber = integer(1, 65535);

const actions = {
  exec: object({ command: required(list(string())) }),
  httpGet: object({
    host: string(),
    httpHeaders: list(object({ name: required(string(headerName)), value: string() })),
    path: defaultsTo('/', string()),
    port: required(port),
    scheme: defaultsTo('HTTP', oneOf('HTTP', 'HTTPS')),
  }),
  tcpSocket: object({ host: string(), port: required(port) }),
};

const probe = object({
  ...actions,
  grpc: object({ port: required(portNumber), service: string() }),
  failureThreshold: defaultsTo(3, integer()),
  initialDelaySeconds: integer(),
  periodSeconds: defaultsTo(10, integer()),
  successThreshold: defaultsTo(1, integer()),
  terminationGracePeriodSeconds: nullable(integer(1)),
  timeoutSeconds: defaultsTo(1, integer()),
});

const hook = object({
  ...actions,
  sleep: object({ seconds: defaultsTo(0, nullable(integer())) }),
});

const wholeObject = { name: required(string(dnsSubdomain)), optional: boolean };
const oneKey = object({ ...wholeObject, key: required(string(configKey)) });

const variable = object({
  name: required(string(envName)),
  value: string(),
  valueFrom: object({
    configMapKeyRef: reference('ConfigMap', oneKey),
    fieldRef: fieldRef(
      'spec.nodeName',
      'spec.serviceAccountName',
      'status.hostIP',
      'status.hostIPs',
      'status.podIP',
      'status.podIPs',
    ),
    fileKeyRef: object({
      key: required(string(envName)),
      optional: boolean,
      path: required(string(volumeFilePath)),
      volumeName: required(string(dnsLabel)),
    }),
    resourceFieldRef,
    secretKeyRef: reference('Secret', oneKey),
  }),
});

const volumeMount = object({
  mountPath: required(string()),
  mountPropagation: oneOf('None', 'HostToContainer', 'Bidirectional'),
  name: required(string()),
  readOnly: boolean,
  recursiveReadOnly: oneOf('Disabled', 'IfPossible', 'Enabled'),
  subPath: string(descendingPath),
  subPathExpr: string(descendingPath),
});

const restartRule = object({
  action: required(oneOf('Restart')),
  exitCodes: required(
    object({ operator: required(oneOf('In', 'NotIn')), values: list(integer(-(2 ** 31))) }),
  ),
});

export const amounts = map(containerResource, quantity);

const containerFields = {
  args: list(string()),
  command: list(string()),
  env: list(variable),
  envFrom: list(
    object({
      configMapRef: reference('ConfigMap', object(wholeObject)),
      prefix: string(envName),
      secretRef: reference('Secret', object(wholeObject)),
    }),
  ),
  image: required(string(trimmed)),
  imagePullPolicy: oneOf('Always', 'IfNotPresent', 'Never'),
  lifecycle: object({
    postStart: hook,
    preStop: hook,
    stopSignal: string(signalName),
  }),
  livenessProbe: probe,
  name: required(string(dnsLabel)),
  ports: list(
    object({
      containerPort: required(portNumber),
      hostIP: string(ipAddress),
      hostPort: portNumber,
      name: string(portName),
      protocol: defaultsTo('TCP', oneOf('TCP', 'UDP', 'SCTP')),
    }),
  ),
  readinessProbe: probe,
  resizePolicy: list(opaque),
  resources: object({
    claims: clusterReference('ResourceClaim', list(opaque)),
    limits: amounts,
    requests: amounts,
  }),
  restartPolicy: oneOf('Always', 'OnFailure', 'Never'),
  restartPolicyRules: list(restartRule),
  securityContext: containerSecurity,
  startupProbe: probe,
  stdin: boolean,
  stdinOnce: boolean,
  terminationMessagePath: defaultsTo('/dev/termination-log', string()),
  terminationMessagePolicy: defaultsTo('File', oneOf('File', 'FallbackToLogsOnError')),
  tty: boolean,
  volumeDevices: reference(
    'PersistentVolumeClaim',
    list(object({ devicePath: required(string()), name: required(string()) })),
  ),
  volumeMounts: list(volumeMount),
  workingDir: string(),
};

export const container = object(containerFields);
export const ephemeralContainer = object({ ...containerFields, targetContainerName: string() });
