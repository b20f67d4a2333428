import { join } from 'node:path';
import type { Disk } from '@caulk/env';
import { nearest, parseSettings, readSettingsText, TextError } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import { type Config, ConfigError, parseDuration } from '@caulk/service';
import { type Document, isNode, LineCounter } from 'yaml';
import * as z from 'zod';
// Not as `z.core.toDotPath`, which would put all of zod's locales into the bundle.
import { toDotPath } from 'zod/v4/core';

const MAX_FILE_BYTES = 1024 * 1024;
const KIND = 'CredentialProviderConfig';
const PLUGIN_API = 'credentialprovider.kubelet.k8s.io';
const TOKEN_GATE = 'KubeletServiceAccountTokenForCredentialProviders';

const must = (be: string): { error: string } => ({ error: `must be ${be}` });
const oneOf = <const T extends string>(choices: T[]): z.ZodEnum<{ [K in T]: K }> =>
  z.enum(choices, must(`one of ${choices.join(', ')}`));
const versionsOf = (group: string): string[] =>
  ['v1', 'v1beta1', 'v1alpha1'].map((version) => `${group}/${version}`);
const listOf = <T>(item: z.ZodType<T>): z.ZodType<T[]> =>
  z
    .array(item, must('a list'))
    .nullish()
    .transform((list) => list ?? []);

const text = z
  .string(must('text: put a number or a boolean in quotes'))
  .regex(/^[^\0]*$/, must('text'));
const annotationKeys = listOf(
  text.regex(/^([a-z\d][a-z\d.-]*\/)?[a-z\d]([\w.-]{0,61}[a-z\d])?$/i, must("an annotation's key")),
);

const tokenFields = z.strictObject(
  {
    serviceAccountTokenAudience: z.string(must('given')).min(1, must('given')),
    cacheType: oneOf(['ServiceAccount', 'Token']),
    requireServiceAccount: z.boolean(must('true or false')),
    requiredServiceAccountAnnotationKeys: annotationKeys,
    optionalServiceAccountAnnotationKeys: annotationKeys,
  },
  must('a map'),
);
const tokenAttributes = tokenFields
  .refine(
    (given) =>
      given.requireServiceAccount || given.requiredServiceAccountAnnotationKeys.length === 0,
    { error: 'has required annotations, and so must have requireServiceAccount: true' },
  )
  .refine(
    (given) => {
      const keys = [
        ...given.requiredServiceAccountAnnotationKeys,
        ...given.optionalServiceAccountAnnotationKeys,
      ];
      return new Set(keys).size === keys.length;
    },
    { error: 'must name each annotation only once' },
  );

const fileName = must(
  'the name of a program in --image-credential-provider-bin-dir, with no slash or space',
);
const duration = must('a duration with a unit, such as 12h or 0s');
const providerFields = z.strictObject(
  {
    name: z.string(fileName).regex(/^(?!\.\.?$)[^/\s\0]+$/, fileName),
    apiVersion: oneOf(versionsOf(PLUGIN_API)),
    matchImages: z
      .array(
        text.regex(
          /^(\[[\da-f:]+\]|[^\s/:]+)(:\d*)?(\/.*)?$/i,
          must('HOST[:PORT][/PATH], with "*" only in HOST'),
        ),
        must('a list of images, such as ["*.example.com"]'),
      )
      .min(1, must('a list of at least one image')),
    defaultCacheDuration: z.string(duration).transform(parseDuration).pipe(z.number(duration)),
    args: listOf(text),
    env: listOf(
      z.strictObject(
        { name: text.regex(/^[^=]+$/, must("a variable's name")), value: text.nullish() },
        must('a name and a value'),
      ),
    ),
    tokenAttributes: tokenAttributes.nullish(),
  },
  must('a map'),
);
const provider = providerFields.refine(
  (given) => !given.tokenAttributes || given.apiVersion === `${PLUGIN_API}/v1`,
  { path: ['tokenAttributes'], error: `needs the provider's apiVersion to be ${PLUGIN_API}/v1` },
);

const providerFile = z.strictObject({
  kind: z.literal(KIND),
  apiVersion: oneOf(versionsOf('kubelet.config.k8s.io')),
  providers: listOf(provider),
});
const FIELDS = [providerFile, providerFields, tokenFields].flatMap(({ shape }) =>
  Object.keys(shape),
);

/** `defaultCacheDuration` is in milliseconds. */
export type CredentialProvider = z.infer<typeof provider> & { program: string };
export type TokenAttributes = z.infer<typeof tokenAttributes>;

/** Throws `ConfigError`. It quotes no value, as `args` and `env` may hold keys. */
export async function readCredentialProviders(
  disk: Disk,
  config: Config,
): Promise<CredentialProvider[]> {
  const { imageCredentialProviderConfig: path, imageCredentialProviderBinDir: binDir } = config;
  if (!path || !binDir) return [];
  const providers: CredentialProvider[] = [];
  for (const file of await filesOf(disk, path)) {
    for (const each of parseFile(file, await readText(disk, file))) {
      const refuse = (why: string): Error =>
        new ConfigError(`${file}: the provider ${each.name} ${why}`);
      if (providers.some(({ name }) => name === each.name))
        throw refuse('is there twice: remove one');
      if (each.tokenAttributes && config.featureGates[TOKEN_GATE] === false)
        throw refuse(`has tokenAttributes: turn the feature gate ${TOKEN_GATE} on`);
      const program = join(binDir, each.name);
      const found = await disk.stat(program);
      if (found?.kind !== 'file')
        throw refuse(
          `has no program ${program}: install it, or correct --image-credential-provider-bin-dir`,
        );
      if ((found.mode & 0o111) === 0) throw refuse(`cannot be run: run \`chmod +x ${program}\``);
      providers.push({ ...each, program });
    }
  }
  if (providers.length > 0) return providers;
  throw new ConfigError(
    `${path} has no provider: give a ${KIND} that lists one, or a directory with such *.yaml, *.yml or *.json files`,
  );
}

async function filesOf(disk: Disk, path: string): Promise<string[]> {
  if ((await disk.stat(path))?.kind !== 'directory') return [path];
  return (await disk.list(path))
    .filter(({ name, kind }) => kind !== 'directory' && /\.(json|ya?ml)$/.test(name))
    .map(({ name }) => join(path, name))
    .sort();
}

async function readText(disk: Disk, file: string): Promise<string> {
  try {
    const bytes = await disk.readTail(file, MAX_FILE_BYTES + 1);
    if (!bytes) throw new Error('it does not exist');
    if (bytes.length > MAX_FILE_BYTES) throw new Error('it is larger than 1 MiB');
    return readSettingsText(bytes);
  } catch (error) {
    throw new ConfigError(
      error instanceof TextError
        ? `${file}:${error.line ?? 1}: ${error.message}`
        : `cannot read ${file} (${messageOf(error)}): check --image-credential-provider-config`,
    );
  }
}

function parseFile(file: string, source: string): z.infer<typeof provider>[] {
  const lineCounter = new LineCounter();
  const errorAt = (offset: number, why: string): Error =>
    new ConfigError(`${file}:${lineCounter.linePos(offset).line}: ${why}`);
  const documents = parseSettings(source, { version: '1.1', lineCounter, merge: true });
  const [damage] = documents.flatMap(({ errors }) => errors);
  if (damage) {
    const cause = damage.code.toLowerCase().replaceAll('_', ' ');
    throw errorAt(damage.pos[0], `it is not YAML (${cause}): mend it`);
  }
  const ours = documents.filter((each) => each.get('kind') === KIND);
  if (ours.length === 0)
    throw new ConfigError(`${file} lists no providers: it needs "kind: ${KIND}"`);
  return ours.flatMap((document) => {
    const { data, error } = providerFile.safeParse(valuesOf(file, document));
    if (data) return data.providers;
    // A misspelt field is also a missing one, and this says more.
    const unknown = error.issues.find((issue) => issue.code === 'unrecognized_keys');
    const { path = [], message } = unknown ?? error.issues[0] ?? {};
    const [key] = unknown?.keys ?? [];
    const offset = offsetOf(document, key === undefined ? path : [...path, key]);
    if (key === undefined) throw errorAt(offset, `${toDotPath(path)} ${message ?? ''}`);
    const guess = nearest(key, FIELDS);
    const mend =
      guess && guess !== key ? `did you mean ${guess}?` : 'remove it, or check its indentation';
    throw errorAt(offset, `this field is not known here: ${mend}`);
  });
}

function valuesOf(file: string, document: Document): unknown {
  try {
    return document.toJS();
  } catch {
    throw new ConfigError(
      `${file} has a YAML alias that leads nowhere: put a value that begins with "*" in quotes`,
    );
  }
}

/** Of the field, or of the nearest thing round it. */
function offsetOf(document: Document, path: PropertyKey[]): number {
  const node = document.getIn(path, true);
  if (isNode(node) && node.range) return node.range[0];
  return path.length > 0 ? offsetOf(document, path.slice(0, -1)) : 0;
}
