import { allocatable } from '@caulk/node';
import { type Container, everyContainer, milliValue, type Pod, wholeValue } from '@caulk/pod-spec';
import type { NodeFacts } from '../pod/node-facts.js';
import { amountOf, limitOf, pageSizeOf } from './resources.js';

type ResourceSelector = NonNullable<
  NonNullable<NonNullable<Container['env']>[number]['valueFrom']>['resourceFieldRef']
>;

const ESCAPES = new Map(
  Object.entries({ 7: 'a', 8: 'b', 9: 't', 10: 'n', 11: 'v', 12: 'f', 13: 'r', 34: '"', 92: '\\' }),
);

/** Go's `%q`, which is what programs that read a labels file expect. */
function goQuote(text: string): string {
  const escaped = text.replace(/["\\]|[^\p{L}\p{M}\p{N}\p{P}\p{S} ]/gu, (character) => {
    const code = character.codePointAt(0) ?? 0;
    const hex = (digits: number): string => code.toString(16).padStart(digits, '0');
    const letter = ESCAPES.get(String(code));
    if (letter) return `\\${letter}`;
    if (code < 0x80) return `\\x${hex(2)}`;
    return code < 0x10000 ? `\\u${hex(4)}` : `\\U${hex(8)}`;
  });
  return `"${escaped}"`;
}

function formatMap(map: Record<string, string> = {}): string {
  return Object.entries(map)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([key, value]) => `${key}=${goQuote(value)}`)
    .join('\n');
}

export function fieldValue(
  { config, nodeIPs }: NodeFacts,
  { metadata, spec }: Pod,
  podIPs: readonly string[],
  fieldPath: string,
): string {
  const [, map, key = ''] = /^metadata\.(labels|annotations)\['(.*)'\]$/s.exec(fieldPath) ?? [];
  if (map) {
    const values = (map === 'labels' ? metadata.labels : metadata.annotations) ?? {};
    return Object.hasOwn(values, key) ? (values[key] ?? '') : '';
  }
  switch (fieldPath) {
    case 'metadata.name':
      return metadata.name;
    case 'metadata.namespace':
      return metadata.namespace;
    case 'metadata.uid':
      return metadata.uid;
    case 'metadata.labels':
      return formatMap(metadata.labels);
    case 'metadata.annotations':
      return formatMap(metadata.annotations);
    case 'spec.nodeName':
      return spec.nodeName ?? config.nodeName;
    case 'spec.serviceAccountName':
      return spec.serviceAccountName ?? '';
    case 'status.podIP':
      return podIPs[0] ?? '';
    case 'status.podIPs':
      return podIPs.join(',');
    case 'status.hostIP':
    case 'status.hostIPs':
      if (nodeIPs.length === 0) throw new Error(`${fieldPath} is unknown: set --node-ip`);
      return nodeIPs.slice(0, fieldPath === 'status.hostIP' ? 1 : undefined).join(',');
    default:
      throw new Error(`the downward API has no field ${fieldPath}`);
  }
}

/** A container without a limit is told what the node has for pods. */
function nodeLimit(node: NodeFacts, resource: string): bigint {
  const { milliCpu, memoryBytes, storageBytes } = allocatable(node.config, node.machine);
  if (resource === 'cpu') return milliCpu;
  if (resource === 'memory') return memoryBytes;
  if (resource === 'ephemeral-storage') return storageBytes;
  return 0n;
}

export function resourceValue(
  node: NodeFacts,
  pod: Pod,
  selector: ResourceSelector,
  own?: Container,
): string {
  const { containerName = own?.name } = selector;
  const { container } =
    everyContainer(pod).find((each) => each.container.name === containerName) ?? {};
  if (!container) throw new Error(`the pod has no container ${containerName ?? ''}`);
  const [, side, resource = ''] = /^(requests|limits)\.(.+)$/.exec(selector.resource) ?? [];
  const known = ['cpu', 'memory', 'ephemeral-storage'].includes(resource) || pageSizeOf(resource);
  if (!known) throw new Error(`the downward API has no resource ${selector.resource}`);
  const amount =
    side === 'limits'
      ? limitOf(pod, container, resource) || nodeLimit(node, resource)
      : amountOf(container, 'requests', resource);
  const read = resource === 'cpu' ? milliValue : wholeValue;
  const divisor = read(selector.divisor) || read('1');
  return String((amount + divisor - 1n) / divisor);
}
