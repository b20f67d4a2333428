import type { Container, Pod } from '@caulk/pod-spec';
import { NOTHING_SUPPLIED, type SuppliedVariables } from '../../supplies/variables.js';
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

/** `env` overrides `envFrom`, which overrides the Services' variables. */
export function containerEnvironment(
  node: NodeFacts,
  pod: Pod,
  container: Container,
  podIPs: readonly string[],
  { imported, selected, services }: SuppliedVariables = NOTHING_SUPPLIED,
): Environment {
  const environment = new Map<string, string>();
  let total = 0;
  const set = (name: string, value: string): void => {
    checkTotal((total += value.length));
    environment.set(name, value);
  };
  for (const [name, value] of imported) set(name, value);
  for (const variable of container.env ?? []) {
    const { name, value: literal, valueFrom } = variable;
    let value: string | undefined;
    if (literal || !valueFrom) {
      value = expand(literal ?? '', (earlier) => environment.get(earlier) ?? services.get(earlier));
    } else if (valueFrom.fieldRef) {
      value = fieldValue(node, pod, podIPs, valueFrom.fieldRef.fieldPath);
    } else if (valueFrom.resourceFieldRef) {
      value = resourceValue(node, pod, valueFrom.resourceFieldRef, container);
    } else if (selected.has(variable)) {
      value = selected.get(variable);
    } else {
      throw new Error(`variable ${name}: ${Object.keys(valueFrom).join()} is not supported`);
    }
    if (value !== undefined) set(name, value);
  }
  for (const [name, value] of services) if (!environment.has(name)) set(name, value);
  return environment;
}
