import { apiPath, hasCode } from '@caulk/kube-api';
import { ARCHITECTURE } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import type { Context } from '../context.js';
import { covers } from '../covers.js';
import type { ApiNode, NodeStatus } from './types.js';

export const NODES = '/api/v1/nodes';
export const URGENT = { urgent: true };
/** The scheduler needs these, so they are put back if they change. */
export const PLATFORM_LABELS = { 'kubernetes.io/os': 'linux', 'kubernetes.io/arch': ARCHITECTURE };

const ATTACH_ANNOTATION = { 'volumes.kubernetes.io/controller-managed-attach-detach': 'true' };
/** Keeps pods away until the cloud's controller has set the Node up, and removed it. */
const UNINITIALIZED = {
  key: 'node.cloudprovider.kubernetes.io/uninitialized',
  value: 'true',
  effect: 'NoSchedule',
};

/** Creates the Node, or brings the one that is there up to date with the settings. */
export async function registerNode(
  scope: Scope,
  { api, config }: Context,
  status: NodeStatus,
  statusAnnotations: object,
): Promise<ApiNode> {
  const { nodeName: name, providerId: providerID, registerWithTaints } = config;
  const path = NODES + apiPath`/${name}`;
  const labels = {
    'kubernetes.io/hostname': name.slice(0, 63).replace(/[-.]+$/, ''),
    ...PLATFORM_LABELS,
    'beta.kubernetes.io/os': 'linux',
    'beta.kubernetes.io/arch': ARCHITECTURE,
    ...config.nodeLabels,
  };
  let refusal: unknown;
  try {
    const metadata = { name, labels, annotations: { ...ATTACH_ANNOTATION, ...statusAnnotations } };
    const taints = config.cloudProvider
      ? [...registerWithTaints.filter(({ key }) => key !== UNINITIALIZED.key), UNINITIALIZED]
      : registerWithTaints;
    const spec = { taints, providerID };
    return await api.create<ApiNode>(scope, NODES, { metadata, spec, status }, URGENT);
  } catch (error) {
    // A cluster may forbid nodes to create themselves, and still have this one.
    if (!hasCode(error, 403, 409)) throw error;
    refusal = error;
  }
  const node = await api.get<ApiNode>(scope, path, URGENT).catch((error: unknown) => {
    throw hasCode(refusal, 403) ? refusal : error;
  });
  const patch = {
    metadata: { labels, annotations: ATTACH_ANNOTATION },
    spec: { providerID: node.spec?.providerID ?? providerID },
  };
  return covers(node, patch) ? node : api.patch<ApiNode>(scope, path, patch, URGENT);
}

/** For `registerNode: false`. */
export async function findNode(scope: Scope, { api, config }: Context): Promise<ApiNode> {
  try {
    return await api.get<ApiNode>(scope, NODES + apiPath`/${config.nodeName}`, URGENT);
  } catch (cause) {
    if (!hasCode(cause, 404)) throw cause;
    throw new Error(`there is no Node ${config.nodeName}, and registerNode is false: create it`, {
      cause,
    });
  }
}
