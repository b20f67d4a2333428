import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { parseSettings, readSettingsText, TextError } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import { isMap, isNode, LineCounter, type YAMLMap } from 'yaml';
import { ConfigError } from './errors.js';
import { KUBELET_FIELDS } from './kubelet-names.js';

const MAX_FILE_BYTES = 1024 * 1024;
const API_VERSION = 'kubelet.config.k8s.io/v1beta1';

/** Fields that only group others, such as `authentication` and `authentication.x509`. */
const GROUPS = new Set(
  [...KUBELET_FIELDS].flatMap((field) => {
    const parts = field.split('.');
    return parts.slice(1).map((_, depth) => parts.slice(0, depth + 1).join('.'));
  }),
);

export interface FileValue {
  value: unknown;
  file: string;
  line: number;
}

/** The fields of a KubeletConfiguration and its drop-ins, by dotted path. Later files win. */
export function readConfigFiles(file?: string, dropInDir?: string): Map<string, FileValue> {
  const fields = new Map<string, FileValue>();
  for (const path of [...(file ? [file] : []), ...(dropInDir ? dropInsOf(dropInDir) : [])]) {
    for (const [field, later] of readConfigFile(path)) {
      const earlier = fields.get(field)?.value;
      const merge = isPlainObject(earlier) && isPlainObject(later.value);
      fields.set(field, merge ? { ...later, value: Object.assign(earlier, later.value) } : later);
    }
  }
  return fields;
}

function isPlainObject(value: unknown): value is object {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function dropInsOf(directory: string): string[] {
  try {
    const names = readdirSync(directory, { recursive: true, encoding: 'utf8' });
    return names
      .filter((name) => name.endsWith('.conf'))
      .sort()
      .map((name) => join(directory, name));
  } catch (error) {
    throw new ConfigError(`cannot list ${directory} (${messageOf(error)}): check --config-dir`);
  }
}

function readText(file: string): string {
  try {
    if (statSync(file).size > MAX_FILE_BYTES) throw new Error('it is larger than 1 MiB');
    return readSettingsText(readFileSync(file));
  } catch (error) {
    if (error instanceof TextError) {
      throw new ConfigError(`${file}:${error.line ?? 1}: ${error.message}`);
    }
    throw new ConfigError(
      `cannot read the config file ${file} (${messageOf(error)}): check --config`,
    );
  }
}

function readConfigFile(file: string): Map<string, FileValue> {
  const lineCounter = new LineCounter();
  const lineAt = (offset = 0): number => lineCounter.linePos(offset).line;
  const options = { version: '1.1', lineCounter, prettyErrors: false } as const;
  const documents = parseSettings(readText(file), options);
  for (const { errors } of documents) {
    const [error] = errors;
    if (error)
      throw new ConfigError(`${file}:${lineAt(error.pos[0])}: ${error.message}: mend the YAML`);
  }
  // kubeadm's own input holds several kinds in one file.
  const document = documents.find((each) => each.get('kind') === 'KubeletConfiguration');
  if (document?.get('apiVersion') !== API_VERSION || !isMap(document.contents)) {
    throw new ConfigError(
      `${file} is not a kubelet config: it needs "apiVersion: ${API_VERSION}" and "kind: KubeletConfiguration"`,
    );
  }

  const fields = new Map<string, FileValue>();
  const collect = (map: YAMLMap, values: Record<string, unknown>, prefix: string): void => {
    for (const [key, value] of Object.entries(values)) {
      const field = prefix + key;
      const node: unknown = map.get(key, true);
      const line = lineAt((isNode(node) ? node : map).range?.[0]);
      if (value === null || field === 'kind' || field === 'apiVersion') continue;
      if (!GROUPS.has(field)) {
        fields.set(field, { value, file, line });
      } else if (isPlainObject(value)) {
        collect(isMap(node) ? node : map, value as Record<string, unknown>, `${field}.`);
      } else {
        throw new ConfigError(`${file}:${line}: ${field} must hold fields, not a single value`);
      }
    }
  };
  let values: Record<string, unknown>;
  try {
    values = document.toJS() as Record<string, unknown>;
  } catch (error) {
    throw new ConfigError(`${file}: ${messageOf(error)}: mend the YAML`);
  }
  collect(document.contents, values, '');
  return fields;
}
