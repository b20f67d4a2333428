import { metadataFields } from '../fields/pod.js';
import { dnsLabel, dnsSubdomain } from '../fields/rules.js';
import {
  boolean,
  defaultsTo,
  type Field,
  harmless,
  integer,
  list,
  nullable,
  object,
  oneOf,
  opaque,
  required,
  string,
} from '../fields/shape.js';
import { error, type FieldPath, isError, note } from '../findings.js';
import { type Findings, unique } from '../validation/common.js';
import { selects } from '../selectors.js';
import { MAX_REPLICAS } from './facts.js';
import { atMost, type Kind, labelSelector } from './kind.js';
import { claimSpec } from './storage.js';
import { forOtherSystem, readTemplate } from './template.js';
import type { DaemonSet, Deployment, StatefulSet, Strategy } from './types.js';

type Replicated = Deployment | DaemonSet | StatefulSet;

const MAX_CLAIM_TEMPLATES = 32;

const replicas = defaultsTo(1, nullable(integer(0, MAX_REPLICAS)));
const shares = object({ maxSurge: opaque, maxUnavailable: opaque });

function strategy(other: string, rollingUpdate: Field): Field {
  return object({ rollingUpdate, type: oneOf('RollingUpdate', other) });
}

function replicated(fields: Record<string, Field>): Omit<Kind<Replicated>, 'finish'> {
  const spec = object({
    minReadySeconds: integer(),
    revisionHistoryLimit: harmless(nullable(integer())),
    selector: required(labelSelector),
    template: required(opaque),
    ...fields,
  });
  return {
    apiVersion: 'apps/v1',
    fields: { spec: required(spec) },
    // With a pod's suffix, namespace and UID, it names a directory.
    nameRule: atMost(140, dnsSubdomain),
    skip: ({ spec: { template } }) => forOtherSystem(template, ['spec']),
  };
}

function* checkTemplate({ spec }: Replicated, claims?: string[]): Findings {
  const findings = readTemplate(spec, ['spec'], claims);
  yield* findings;
  if (findings.some(isError)) return;
  const { selector, template } = spec;
  if (!selector.matchLabels && !selector.matchExpressions)
    yield error(['spec', 'selector'], 'needs matchLabels, with the labels of the template');
  else if (!selects(selector, template.metadata.labels))
    yield error(['spec', 'selector'], 'does not match spec.template.metadata.labels');
  const path = ['spec', 'template', 'spec'];
  if (template.spec.restartPolicy !== 'Always')
    yield error([...path, 'restartPolicy'], 'must be Always: for work that ends, use a Job');
  if (template.spec.activeDeadlineSeconds)
    yield error([...path, 'activeDeadlineSeconds'], 'can be set only for a Pod or a Job');
}

function completed(
  given: Partial<Strategy> | undefined,
  defaults: Strategy['rollingUpdate'],
): Strategy {
  const { type = 'RollingUpdate', rollingUpdate } = given ?? {};
  return type === 'RollingUpdate'
    ? { type, rollingUpdate: { ...defaults, ...rollingUpdate } }
    : { type };
}

function* checkShares({ rollingUpdate }: Strategy, path: FieldPath): Findings {
  if (!rollingUpdate) return;
  const given = (['maxSurge', 'maxUnavailable'] as const).map(
    (name) => [name, rollingUpdate[name]] as const,
  );
  for (const [name, share] of given) {
    if (
      typeof share === 'string'
        ? !/^\d+%$/.test(share)
        : !Number.isSafeInteger(share) || Number(share) < 0
    )
      yield error(
        [...path, 'rollingUpdate', name],
        'must be a whole number, or a percentage such as 25%',
      );
  }
  if (given.every(([, share]) => share === 0 || share === '0%'))
    yield error([...path, 'rollingUpdate', 'maxUnavailable'], 'cannot be 0 if maxSurge is');
}

export const DEPLOYMENT: Kind<Deployment> = {
  ...replicated({
    paused: boolean,
    progressDeadlineSeconds: defaultsTo(600, integer(1)),
    replicas,
    strategy: strategy('Recreate', shares),
  }),
  *finish(deployment) {
    const { spec } = deployment;
    spec.strategy = completed(spec.strategy, { maxSurge: '25%', maxUnavailable: '25%' });
    yield* checkShares(spec.strategy, ['spec', 'strategy']);
    yield* checkTemplate(deployment);
  },
};

export const DAEMON_SET: Kind<DaemonSet> = {
  ...replicated({ updateStrategy: strategy('OnDelete', shares) }),
  *finish(set) {
    const { spec } = set;
    spec.updateStrategy = completed(spec.updateStrategy, { maxSurge: 0, maxUnavailable: 1 });
    yield* checkShares(spec.updateStrategy, ['spec', 'updateStrategy']);
    yield* checkTemplate(set);
  },
};

const claimTemplate = object({
  apiVersion: harmless(string()),
  kind: harmless(string()),
  metadata: required(object({ ...metadataFields, name: required(string(dnsLabel)) })),
  spec: required(claimSpec),
  status: harmless(opaque),
});

export const STATEFUL_SET: Kind<
  StatefulSet & { spec: { persistentVolumeClaimRetentionPolicy?: object } }
> = {
  ...replicated({
    ordinals: object({ start: integer() }),
    persistentVolumeClaimRetentionPolicy: object({ whenDeleted: string(), whenScaled: string() }),
    podManagementPolicy: defaultsTo('OrderedReady', oneOf('OrderedReady', 'Parallel')),
    replicas,
    serviceName: string(dnsLabel),
    updateStrategy: strategy(
      'OnDelete',
      object({ maxUnavailable: harmless(opaque), partition: integer() }),
    ),
    volumeClaimTemplates: list(claimTemplate),
  }),
  // With its ordinal, it is a pod's host name.
  nameRule: atMost(52, dnsLabel),
  *finish(set) {
    const { spec } = set;
    spec.updateStrategy = completed(spec.updateStrategy, { partition: 0 });
    const claims = (spec.volumeClaimTemplates ?? []).map(({ metadata }) => metadata.name);
    yield* unique(
      claims.map((name, index) => [
        name,
        ['spec', 'volumeClaimTemplates', index, 'metadata', 'name'],
      ]),
    );
    if (claims.length > MAX_CLAIM_TEMPLATES)
      yield error(
        ['spec', 'volumeClaimTemplates'],
        `may have at most ${MAX_CLAIM_TEMPLATES} entries`,
      );
    yield* checkTemplate(set, [...new Set(claims)]);
    if (Object.values(spec.persistentVolumeClaimRetentionPolicy ?? {}).includes('Delete'))
      yield note(
        ['spec', 'persistentVolumeClaimRetentionPolicy'],
        'the data is kept all the same, until `caulk volumes rm`',
      );
  },
};
