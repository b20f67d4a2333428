import { fieldRef, resourceFieldRef } from './downward.js';
import {
  containerResource,
  descendingPath,
  dnsLabel,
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
  defaultsTo,
  harmless,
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

const variable = object({
  name: required(string(envName)),
  value: string(),
  valueFrom: object({
    configMapKeyRef: reference('ConfigMap'),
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
    secretKeyRef: reference('Secret'),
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
      configMapRef: reference('ConfigMap'),
      prefix: harmless(string(envName)),
      secretRef: reference('Secret'),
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
    claims: reference('ResourceClaim', list(opaque)),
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
  volumeDevices: reference('PersistentVolumeClaim', list(opaque)),
  volumeMounts: list(volumeMount),
  workingDir: string(),
};

export const container = object(containerFields);
export const ephemeralContainer = object({ ...containerFields, targetContainerName: string() });
