import { decodePod } from './decode.js';
import { withDefaults } from './defaults.js';
import { type FieldPath, type Finding, isError, onePerField } from './findings.js';
import {
  checkReferences,
  checkStaticName,
  type Origin,
  toStaticPod,
  withoutInjectedToken,
} from './static-pod.js';
import { checkSupport } from './support.js';
import type { DraftPod, Pod } from './types.js';
import { validatePod } from './validation/index.js';

/** A pod of a file, with its defaults. It is there even if a finding refuses it, once its types are right. */
export function readDraft(
  value: unknown,
  standalone: boolean,
  at: FieldPath = [],
): { draft?: DraftPod; findings: Finding[] } {
  const decoded = decodePod(value, at);
  if (!decoded.pod) return { findings: decoded.findings };
  const exported = withoutInjectedToken(decoded.pod);
  const draft = withDefaults(exported.pod);
  const findings = onePerField([
    ...decoded.findings,
    ...exported.findings,
    ...validatePod(draft),
    ...checkReferences(draft, standalone),
    ...checkSupport(draft),
  ]);
  return { draft, findings };
}

export function readStaticPod(
  value: unknown,
  origin: Origin,
  standalone: boolean,
): { pod?: Pod; findings: Finding[] } {
  const { draft, findings } = readDraft(value, standalone);
  if (!draft) return { findings };
  findings.push(...checkStaticName(draft, origin.nodeName));
  return findings.some(isError) ? { findings } : { pod: toStaticPod(draft, origin), findings };
}
