import type { PodFit } from '@caulk/contracts';
import type { Pod, PodSpec } from '@caulk/pod-spec';
import type { ApiNode, Taint } from '../node/types.js';

interface Requirement {
  key: string;
  operator: string;
  values?: string[] | undefined;
}

export interface NodeSelector {
  nodeSelectorTerms: {
    matchExpressions?: Requirement[] | undefined;
    matchFields?: Requirement[] | undefined;
  }[];
}

type Toleration = NonNullable<PodSpec['tolerations']>[number];

export function meets(
  labels: Record<string, string>,
  { key, operator, values = [] }: Requirement,
): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const number = /^[+-]?\d+$/.test(value ?? '') ? Number(value) : NaN;
  switch (operator) {
    case 'In':
      return value !== undefined && values.includes(value);
    case 'NotIn':
      return value === undefined || !values.includes(value);
    case 'Exists':
      return value !== undefined;
    case 'DoesNotExist':
      return value === undefined;
    case 'Gt':
      return number > Number(values[0]);
    case 'Lt':
      return number < Number(values[0]);
    default:
      return false;
  }
}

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
