import { POD } from './fields/pod.js';
import { type Field, type Support, walk } from './fields/shape.js';
import { error, type Finding, quote, warning } from './findings.js';
import { parseImageReference } from './image-reference.js';
import type { DraftPod } from './types.js';
import { type Findings, placedContainers } from './validation/common.js';

const SECCOMP_ANNOTATION = /^(container\.)?seccomp\.security\.alpha\.kubernetes\.io\//;

/** Errors for what a valid pod asks and Caulk cannot give, and warnings for what will not work. */
export function checkSupport(pod: DraftPod): Finding[] {
  return [...refusals(POD, pod), ...caveats(pod)];
}

export function refusals(root: Field, decoded: object): Finding[] {
  const findings: Finding[] = [];
  walk(root, decoded, ({ field: { support }, value, path }) => {
    if (support?.level !== 'refused' || support.except.includes(value)) return;
    const what = support.except.length > 0 ? `${String(value)} is` : 'is';
    findings.push(error(path, `${what} not supported: ${support.why}`));
  });
  return findings;
}

function* caveats(pod: DraftPod): Findings {
  for (const key of Object.keys(pod.metadata.annotations ?? {})) {
    if (SECCOMP_ANNOTATION.test(key)) {
      yield warning(
        ['metadata', 'annotations', key],
        'has no effect, as in Kubernetes: set securityContext.seccompProfile',
      );
    }
  }
  for (const { container, path } of placedContainers(pod)) {
    const { image = '' } = container;
    if (!parseImageReference(image)) {
      yield warning(
        [...path, 'image'],
        `${quote(image)} is not an image name, so the container will wait with InvalidImageName`,
      );
    }
  }
}

export interface FieldSupport {
  /** Such as `spec.containers[].image`. */
  field: string;
  support: Support;
}

/** The whole table. A field is followed by its parts only where they are treated differently. */
export function fieldSupport(): FieldSupport[] {
  const rowsOf = (field: Field, name: string, above: Support): FieldSupport[] => {
    const support = field.support ?? above;
    if (field.type === 'list' && field.item.type === 'object' && support.level === 'honoured') {
      const rows = rowsOf(field.item, `${name}[]`, support);
      if (rows.length > 1) return rows;
    }
    const parts = [...(field.type === 'object' ? field.fields : [])].flatMap(([key, part]) =>
      rowsOf(part, name ? `${name}.${key}` : key, support),
    );
    const uniform = parts.every((part) => part.support.level === support.level);
    return uniform ? [{ field: name, support }] : parts;
  };
  return rowsOf(POD, '', { level: 'honoured' });
}
