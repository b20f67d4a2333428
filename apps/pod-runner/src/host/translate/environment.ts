import type { Container, Pod } from '@caulk/pod-spec';
import type { NodeFacts } from '../node-facts.js';
import { fieldValue, resourceValue } from './downward.js';

export type Environment = ReadonlyMap<string, string>;

/** The kernel starts no program with a longer argument or variable (on 4 KiB pages). */
const MAX_VALUE_LENGTH = 128 * 1024;
/** Nor with more than this in all, whatever its stack limit. */
const MAX_TOTAL_LENGTH = 6 * 1024 * 1024;

/** Kubernetes' `$(NAME)`: one pass, `$$` is `$`, and an unknown name stays as written. */
export function expand(text: string, lookUp: (name: string) => string | undefined): string {
  const lastClose = text.lastIndexOf(')');
  let result = '';
  let from = 0;
  for (let at = text.indexOf('$'); at >= 0; at = text.indexOf('$', from)) {
    result += text.slice(from, at);
    if (text[at + 1] === '(' && at < lastClose) {
      from = text.indexOf(')', at) + 1;
      result += lookUp(text.slice(at + 2, from - 1)) ?? text.slice(at, from);
    } else {
      result += '$';
      from = at + (text[at + 1] === '$' ? 2 : 1);
    }
    if (result.length > MAX_VALUE_LENGTH) break;
  }
  result += text.slice(from);
  if (result.length > MAX_VALUE_LENGTH) {
    throw new Error('a variable or argument is longer than the 128 KiB that Linux allows');
  }
  return result;
}

function checkTotal(total: number): void {
  if (total > MAX_TOTAL_LENGTH) {
    throw new Error('the variables or arguments are longer than the 6 MiB that Linux allows');
  }
}

/** A command or its arguments, expanded. */
export function expandAll(texts: readonly string[] = [], environment: Environment): string[] {
  let total = 0;
  return texts.map((text) => {
    const expanded = expand(text, (name) => environment.get(name));
    checkTotal((total += expanded.length));
    return expanded;
  });
}

export function containerEnvironment(
  node: NodeFacts,
  pod: Pod,
  container: Container,
  podIPs: readonly string[],
): Environment {
  if (container.envFrom?.length) throw new Error('envFrom is not supported: use env');
  const environment = new Map<string, string>();
  let total = 0;
  for (const { name, value: literal, valueFrom } of container.env ?? []) {
    let value: string;
    if (literal || !valueFrom) {
      value = expand(literal ?? '', (earlier) => environment.get(earlier));
    } else if (valueFrom.fieldRef) {
      value = fieldValue(node, pod, podIPs, valueFrom.fieldRef.fieldPath);
    } else if (valueFrom.resourceFieldRef) {
      value = resourceValue(node, pod, valueFrom.resourceFieldRef, container);
    } else {
      throw new Error(`variable ${name}: ${Object.keys(valueFrom).join()} is not supported`);
    }
    checkTotal((total += value.length));
    environment.set(name, value);
  }
  return environment;
}
