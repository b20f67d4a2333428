import { Envelope, SelfSubjectAccessReview } from '@caulk/proto/kubernetes-reviews';
import * as z from 'zod';
import { readBody } from '../http/body.js';
import { sendJson } from '../http/respond.js';
import type { PlainCall, PlainRoute } from '../http/route.js';
import type { Offer } from './discovery.js';
import { groupOf, pathOf } from './resource.js';

const AUTHORIZATION = 'authorization.k8s.io/v1';
const PROTOBUF_PREFIX_BYTES = 4;

const text = z.string().default('');
const accessReview = z.object({
  spec: z.object({
    resourceAttributes: z
      .object({ verb: text, group: text, resource: text, subresource: text })
      .optional(),
    nonResourceAttributes: z.object({ verb: text }).optional(),
  }),
});

const review = (apiVersion: string, kind: string): Offer => ({
  apiVersion,
  kind,
  name: `${kind.toLowerCase()}s`,
  namespaced: false,
  verbs: ['create'],
});

const ACCESS = review(AUTHORIZATION, 'SelfSubjectAccessReview');
const RULES = review(AUTHORIZATION, 'SelfSubjectRulesReview');
const SELF = review('authentication.k8s.io/v1', 'SelfSubjectReview');
export const REVIEW_OFFERS = [ACCESS, RULES, SELF];

/** Every user may do all that the node offers, and nobody more. */
export function reviewRoutes(offers: readonly Offer[], whyNoWrites: string): PlainRoute[] {
  const route = (
    { apiVersion, kind, name }: Offer,
    statusFor: (call: PlainCall) => Promise<object> | object,
  ): PlainRoute => ({
    methods: ['POST'],
    paths: [`${pathOf(apiVersion)}/${name}`],
    async answer(call) {
      const status = await statusFor(call);
      call.response.statusCode = 201;
      sendJson(call.response, { apiVersion, kind, metadata: {}, spec: {}, status });
    },
  });
  return [
    route(ACCESS, async (call) => {
      const isProtobuf = call.request.headers['content-type']?.includes('protobuf');
      const { spec } = await readBody(call, (body) =>
        accessReview.parse(
          isProtobuf
            ? SelfSubjectAccessReview.decode(
                Envelope.decode(body.subarray(PROTOBUF_PREFIX_BYTES)).raw,
              )
            : JSON.parse(body.toString()),
        ),
      );
      const {
        verb = spec.nonResourceAttributes?.verb,
        group,
        resource,
        subresource,
      } = spec.resourceAttributes ?? {};
      const name = [resource, subresource].filter(Boolean).join('/');
      const isRead = ['get', 'list', 'watch'].includes(verb ?? '');
      const allowed = name
        ? offers.some(
            (each) =>
              each.name === name &&
              [groupOf(each.apiVersion), '*'].includes(group ?? '') &&
              each.verbs.includes(verb ?? ''),
          )
        : isRead;
      return { allowed, ...(!allowed && !isRead && { reason: whyNoWrites }) };
    }),
    route(RULES, () => ({
      resourceRules: offers.map(({ apiVersion, name, verbs }) => ({
        apiGroups: [groupOf(apiVersion)],
        resources: [name],
        verbs,
      })),
      nonResourceRules: [{ nonResourceURLs: ['*'], verbs: ['get'] }],
      incomplete: false,
    })),
    route(SELF, ({ user: { name, groups } }) => ({ userInfo: { username: name, groups } })),
  ];
}
