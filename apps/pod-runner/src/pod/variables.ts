import { isUtf8 } from 'node:buffer';
import type { Container } from '@caulk/pod-spec';
import { describe, entriesOf, missingKey, missingObject } from './object-content.js';
import type { Kind, Reader } from './objects.js';

/** The kernel's limit on `NAME=VALUE` and its closing NUL, on 4 KiB pages. */
const MAX_VARIABLE_BYTES = 128 * 1024;

type Variable = NonNullable<Container['env']>[number];
export type FileKey = NonNullable<NonNullable<Variable['valueFrom']>['fileKeyRef']>;

/** The part of a container's environment that comes from objects and files. */
export interface ReferencedVariables {
  /** From `envFrom`. */
  imported: ReadonlyMap<string, string>;
  /** For each `env` entry that names a key. Undefined where an optional one is missing. */
  selected: ReadonlyMap<Variable, string | undefined>;
  services: ReadonlyMap<string, string>;
}

export const NO_REFERENCES: ReferencedVariables = {
  imported: new Map(),
  selected: new Map(),
  services: new Map(),
};

async function readValues(
  reader: Reader,
  kind: Kind,
  { name = '', optional = false }: { name?: string; optional?: boolean },
): Promise<Map<string, Buffer>> {
  const object = await reader.object(kind, name);
  if (!object && !optional) throw missingObject(kind, name);
  // A ConfigMap's binaryData is for files only.
  const base64 = kind === 'Secret' ? object?.base64 : undefined;
  return entriesOf({ text: object?.text ?? {}, base64: base64 ?? {} });
}

/** Refused here, by name, since the runtime's own refusal may quote the value. */
function textOf(variable: string, value: Buffer, origin: string): string {
  const problem =
    value.includes(0) || !isUtf8(value)
      ? 'is not text'
      : variable.length + value.length + 2 > MAX_VARIABLE_BYTES
        ? 'is longer than the 128 KiB that Linux allows'
        : undefined;
  if (!problem) return value.toString();
  throw new Error(`variable ${variable}, from ${origin}, ${problem}: mount it as a file`);
}

export async function readVariables(
  reader: Reader,
  { env = [], envFrom = [] }: Container,
  readFileKey: (selector: FileKey) => Promise<string | undefined>,
): Promise<ReferencedVariables> {
  const imported = new Map<string, string>();
  for (const { configMapRef, secretRef, prefix = '' } of envFrom) {
    const [kind, source] = [secretRef ? 'Secret' : 'ConfigMap', secretRef ?? configMapRef] as const;
    if (!source) continue;
    for (const [key, value] of await readValues(reader, kind, source)) {
      imported.set(prefix + key, textOf(prefix + key, value, describe(kind, source.name ?? '')));
    }
  }
  const selected = new Map<Variable, string | undefined>();
  for (const variable of env) {
    const { secretKeyRef, configMapKeyRef, fileKeyRef } = variable.valueFrom ?? {};
    if (fileKeyRef) {
      const value = await readFileKey(fileKeyRef);
      selected.set(variable, value && textOf(variable.name, Buffer.from(value), fileKeyRef.path));
    }
    const kind = secretKeyRef ? 'Secret' : 'ConfigMap';
    const selector = secretKeyRef ?? configMapKeyRef;
    if (!selector) continue;
    const { name = '', key, optional } = selector;
    const value = (await readValues(reader, kind, selector)).get(key);
    if (!value && !optional) throw missingKey(kind, name, key);
    selected.set(variable, value && textOf(variable.name, value, describe(kind, name)));
  }
  return { imported, selected, services: await reader.serviceVariables() };
}
