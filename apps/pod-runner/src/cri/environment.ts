import { type Container, expand, type Pod } from '@caulk/pod-spec';
import type { NodeFacts } from '../pod/node-facts.js';
import { NO_REFERENCES, type ReferencedVariables } from '../pod/variables.js';
import { fieldValue, resourceValue } from './downward.js';

export type Environment = ReadonlyMap<string, string>;

/** The kernel starts no program with more than this in all, whatever its stack limit. */
const MAX_TOTAL_LENGTH = 6 * 1024 * 1024;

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
  { imported, selected, services }: ReferencedVariables = NO_REFERENCES,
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
