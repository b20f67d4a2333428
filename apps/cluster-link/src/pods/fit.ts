import type { PodFit } from '@caulk/contracts';
import { meets, type Pod, type PodSpec, type Requirement } from '@caulk/pod-spec';
import type { ApiNode, Taint } from '../node/types.js';

export interface NodeSelector {
  nodeSelectorTerms: {
    matchExpressions?: Requirement[] | undefined;
    matchFields?: Requirement[] | undefined;
  }[];
}

type Toleration = NonNullable<PodSpec['tolerations']>[number];

function selects({ nodeSelector = {}, affinity }: PodSpec, node: ApiNode): boolean {
  const { labels = {} } = node.metadata;
  if (Object.entries(nodeSelector).some(([key, value]) => labels[key] !== value)) return false;
  const required = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  return !required || matchesNode(required, node);
}

export function matchesNode({ nodeSelectorTerms }: NodeSelector, { metadata }: ApiNode): boolean {
  const { labels = {}, name } = metadata;
  return nodeSelectorTerms.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.length + matchFields.length > 0 &&
      matchExpressions.every((requirement) => meets(labels, requirement)) &&
      matchFields.every((requirement) => meets({ 'metadata.name': name }, requirement)),
  );
}

function tolerates({ key, operator, value = '', effect }: Toleration, taint: Taint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  const taintValue = taint.value ?? '';
  if (operator === 'Lt' || operator === 'Gt') {
    if (![value, taintValue].every((each) => /^(0|-?[1-9]\d*)$/.test(each))) return false;
    const excess = BigInt(taintValue) - BigInt(value);
    return operator === 'Gt' ? excess > 0n : excess < 0n;
  }
  return operator === 'Exists' || value === taintValue;
}

/** Why the Node's system, labels or taints rule the pod out, in the kubelet's words. */
export function refusalOf({ metadata, spec }: Pod, node: ApiNode): PodFit['refusal'] {
  if ((metadata.labels?.['kubernetes.io/os'] ?? 'linux') !== 'linux') {
    const message = "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label";
    return { reason: 'PodOSSelectorNodeLabelDoesNotMatch', message };
  }
  if ((spec.os?.name ?? 'linux') !== 'linux') {
    const message = "Failed to admit pod as the OS field doesn't match node OS";
    return { reason: 'PodOSNotSupported', message };
  }
  if (!selects(spec, node)) {
    const message =
      "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector";
    return { reason: 'NodeAffinity', message };
  }
  const barring = node.spec?.taints?.find(
    (taint) =>
      taint.effect === 'NoExecute' && !spec.tolerations?.some((each) => tolerates(each, taint)),
  );
  if (!barring) return undefined;
  const message = `Predicate TaintToleration failed: the pod does not tolerate the taint ${barring.key}`;
  return { reason: 'TaintToleration', message };
}
