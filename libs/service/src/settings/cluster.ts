import { optionalSetting, setting } from '../config/setting.js';
import {
  boolean,
  duration,
  integer,
  listOf,
  mapOf,
  oneOf,
  path,
  text,
  type ValueType,
} from '../config/value-types.js';

const LABEL_KEY = /^([a-z\d]([a-z\d.-]{0,251}[a-z\d])?\/)?[A-Za-z\d]([\w.-]{0,61}[A-Za-z\d])?$/;
const LABEL_VALUE = /^([A-Za-z\d]([\w.-]{0,61}[A-Za-z\d])?)?$/;
const KUBERNETES_LABEL = /(^|\.)(kubernetes|k8s)\.io\//;
const SELF_SERVICE_LABEL =
  /(^|\.)(node|kubelet)\.kubernetes\.io\/|^kubernetes\.io\/(hostname|os|arch)$|^beta\.kubernetes\.io\/(os|arch|instance-type)$|^(topology|failure-domain\.beta)\.kubernetes\.io\/(zone|region)$/;
const TAINT_EFFECTS = ['NoSchedule', 'PreferNoSchedule', 'NoExecute'];

/** NodeRestriction would refuse the whole Node for one label that a node may not give itself. */
const nodeLabels: ValueType<Record<string, string>> = {
  expects:
    'key=value labels, of which none is under kubernetes.io or k8s.io but those that a node may give itself (set node-role and the like with kubectl label)',
  read: (value, directory) => {
    const labels = mapOf(text).read(value, directory);
    const allowed = ([key, each]: [string, string]): boolean =>
      LABEL_KEY.test(key) &&
      LABEL_VALUE.test(each) &&
      (!KUBERNETES_LABEL.test(key) || SELF_SERVICE_LABEL.test(key));
    return labels && Object.entries(labels).every(allowed) ? labels : undefined;
  },
};

const taint: ValueType<{ key: string; value: string; effect: string }> = {
  expects: `a taint, KEY[=VALUE]:EFFECT, with one of the effects ${TAINT_EFFECTS.join(', ')}`,
  read: (given) => {
    const fields: unknown =
      typeof given === 'string'
        ? /^(?<key>[^=:]+)(=(?<value>[^:]*))?:(?<effect>\w+)$/.exec(given)?.groups
        : given;
    const { key, value = '', effect } = Object(fields) as Record<string, unknown>;
    if (typeof key !== 'string' || typeof value !== 'string' || typeof effect !== 'string') {
      return undefined;
    }
    const valid = LABEL_KEY.test(key) && LABEL_VALUE.test(value) && TAINT_EFFECTS.includes(effect);
    return valid ? { key, value, effect } : undefined;
  },
};

export const CLUSTER_SETTINGS = {
  kubeconfig: optionalSetting({
    about: 'Join the cluster that this kubeconfig names',
    type: path,
    flag: 'kubeconfig',
  }),
  bootstrapKubeconfig: optionalSetting({
    about: 'Asks for a client certificate and writes --kubeconfig, if that has no valid one',
    type: path,
    flag: 'bootstrap-kubeconfig',
  }),
  rotateCertificates: setting({
    about: 'Whether the client certificate is renewed before it expires',
    type: boolean,
    default: false,
    flag: 'rotate-certificates',
    field: 'rotateCertificates',
  }),
  serverTlsBootstrap: setting({
    about: "Whether the cluster is asked for the API's certificate, and again before that expires",
    type: boolean,
    default: false,
    flag: 'rotate-server-certificates',
    field: 'serverTLSBootstrap',
  }),
  clientCertDir: optionalSetting({
    about: "Where the cluster's certificates are kept, if not in pki under the root directory",
    type: path,
    flag: 'cert-dir',
  }),
  kubeApiQps: optionalSetting({
    about: 'How many calls a second go to the API server, apart from watches and heartbeats',
    type: integer(1, 2 ** 31 - 1),
    flag: 'kube-api-qps',
    field: 'kubeAPIQPS',
  }),
  kubeApiBurst: setting({
    about: 'How many calls may go at once before kubeAPIQPS holds them back',
    type: integer(1, 2 ** 31 - 1),
    default: 100,
    flag: 'kube-api-burst',
    field: 'kubeAPIBurst',
  }),
  registerNode: setting({
    about: 'Whether the agent creates its Node, or waits for someone else to',
    type: boolean,
    default: true,
    flag: 'register-node',
    field: 'registerNode',
  }),
  cloudProvider: optionalSetting({
    about: "With external, a cloud's controller sets the Node up and gives it its addresses",
    type: oneOf('external'),
    flag: 'cloud-provider',
  }),
  nodeLabels: setting({
    about: 'Labels that the Node gets when the agent starts',
    type: nodeLabels,
    default: {},
    flag: 'node-labels',
  }),
  registerWithTaints: setting({
    about: 'Taints that the Node gets when it is created',
    type: listOf(taint),
    default: [],
    flag: 'register-with-taints',
    field: 'registerWithTaints',
  }),
  providerId: optionalSetting({
    about: "The Node's spec.providerID, by which a cloud's controllers know the machine",
    type: text,
    flag: 'provider-id',
    field: 'providerID',
  }),
  nodeStatusUpdateFrequencyMs: setting({
    about: "How often the Node's status is worked out, and sent if it has changed",
    type: duration,
    default: 10_000,
    flag: 'node-status-update-frequency',
    field: 'nodeStatusUpdateFrequency',
  }),
  nodeStatusReportFrequencyMs: setting({
    about: "How often the Node's status is sent though it has not changed",
    type: duration,
    default: 300_000,
    field: 'nodeStatusReportFrequency',
  }),
  nodeStatusMaxImages: setting({
    about: "How many images the Node's status lists, largest first; -1 lists all",
    type: integer(-1, 2 ** 31 - 1),
    default: 50,
    flag: 'node-status-max-images',
    field: 'nodeStatusMaxImages',
    zeroIsAValue: true,
  }),
  nodeLeaseDurationSeconds: setting({
    about: "How long the node's Lease lasts; it is renewed four times as often",
    type: integer(1, 2 ** 31 - 1),
    default: 40,
    field: 'nodeLeaseDurationSeconds',
  }),
};
