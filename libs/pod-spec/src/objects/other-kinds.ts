import { error, type Finding, quote, warning } from '../findings.js';
import { nearest } from '../nearest.js';

const words = (text: string): string[] => text.split(/\s+/);

/** They are about a control plane or many nodes, so an app loses nothing without them. */
export const MEANINGLESS = new Set(
  words(`Namespace ServiceAccount Role RoleBinding ClusterRole ClusterRoleBinding
    HorizontalPodAutoscaler VerticalPodAutoscaler PodDisruptionBudget PriorityClass StorageClass
    IngressClass RuntimeClass CSIDriver CustomResourceDefinition APIService FlowSchema
    PriorityLevelConfiguration Lease PodTemplate PodSecurityPolicy MutatingWebhookConfiguration
    ValidatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding`),
);

const NO_PROXY = 'nothing here routes its traffic: use a NodePort Service, or run a proxy as a pod';
const NO_ENDPOINTS = 'a Service here leads only to the pods that it selects';

/** What is lost without each. */
const MISSED = new Map([
  ['NetworkPolicy', 'nothing here enforces it, so all pods can reach each other'],
  ['Ingress', NO_PROXY],
  ['Endpoints', NO_ENDPOINTS],
  ['EndpointSlice', NO_ENDPOINTS],
  ['LimitRange', 'no pod gets its defaults: write them into the pods'],
  ['ResourceQuota', 'nothing here enforces it'],
]);

const REFUSED = new Map([
  ['ReplicaSet', 'make it a Deployment'],
  ['ReplicationController', 'make it a Deployment of apps/v1, with selector.matchLabels'],
  ['Kustomization', 'save the output of `kubectl kustomize` instead'],
]);

/** In these groups, a kind that is not known is a slip. */
const OWN_GROUPS = /^(v\d\w*|(apps|batch)\/.*)$/;

/** What to say of an object that Caulk does not run. A slip is an error, so that it stops nothing. */
export function aboutOtherKind(
  kind: string,
  apiVersion: unknown,
  name: string,
  known: string[],
): Finding {
  const [missed, refused] = [MISSED.get(kind), REFUSED.get(kind)];
  if (missed) return warning(['kind'], `${kind} ${quote(name)} is skipped: ${missed}`);
  if (refused) return error(['kind'], `Caulk does not run a ${kind}: ${refused}`);
  if (typeof apiVersion === 'string' && !OWN_GROUPS.test(apiVersion))
    return warning(
      ['kind'],
      `${quote(name)} is skipped, as Caulk does not know the kind ${quote(kind)}`,
    );
  const near = nearest(kind, [...known, ...MEANINGLESS]);
  const mend = near ? `did you mean ${quote(near)}?` : `it runs ${known.join(', ')}`;
  return error(['kind'], `Caulk does not know the kind ${quote(kind)}; ${mend}`);
}
