import type { Bus } from '@caulk/bus';
import { healthOf, type Question, type ServiceName, SERVICES, servicesOf } from '@caulk/contracts';
import { messageOf } from '@caulk/scope';

const ANSWER_TIMEOUT_MS = 5_000;

export type Answer<Reply> = { service: ServiceName } & (
  { reply: Reply; failure?: undefined } | { reply?: undefined; failure: string }
);

/** Asks the node's services at once. One that does not answer is in the result, with the reason. */
export async function askEachService<Reply>(
  bus: Bus,
  question: Question<Reply>,
): Promise<Answer<Reply>[]> {
  const [answers, health] = await Promise.all([askAll(bus, question), askAll(bus, healthOf)]);
  // A silent cluster-link is missed only where the others say that there is a cluster.
  const expected = servicesOf(health.some(({ reply }) => reply?.inCluster));
  return answers.filter(({ service, reply }) => reply !== undefined || expected.includes(service));
}

/** Names the services that are not ready. Undefined if all are. */
export async function whyNotReady(bus: Bus): Promise<string | undefined> {
  const answers = await askEachService(bus, healthOf);
  const away = answers.filter(({ reply }) => !reply?.ready).map(({ service }) => service);
  return away.length === 0 ? undefined : `not ready: ${away.join(', ')}`;
}

function askAll<Reply>(bus: Bus, question: Question<Reply>): Promise<Answer<Reply>[]> {
  return Promise.all(
    SERVICES.map((service) =>
      bus.request(question(service), null, { timeoutMs: ANSWER_TIMEOUT_MS }).then(
        (reply) => ({ service, reply }),
        (error: unknown) => ({ service, failure: messageOf(error) }),
      ),
    ),
  );
}
