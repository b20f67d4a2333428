import { type Bus, BusError } from '@caulk/bus';
import {
  healthOf,
  type Question,
  type ServiceName,
  SERVICES,
  servicesOf,
  startedOnDemand,
} from '@caulk/contracts';
import { messageOf } from '@caulk/scope';

const ANSWER_TIMEOUT_MS = 5_000;

export type Answer<Reply> = { service: ServiceName } & (
  | { reply: Reply; failure?: undefined; absent?: undefined }
  | { reply?: undefined; failure: string; absent: boolean }
);

/** Asks the node's services at once. One that does not answer is in the result, with the reason. */
export async function askEachService<Reply>(
  bus: Bus,
  question: Question<Reply>,
  timeoutMs = ANSWER_TIMEOUT_MS,
): Promise<Answer<Reply>[]> {
  const asked = askAll(bus, healthOf, timeoutMs);
  const [answers, health, started] = await Promise.all([
    question === healthOf ? (asked as Promise<Answer<Reply>[]>) : askAll(bus, question, timeoutMs),
    asked,
    bus.request(startedOnDemand, null, { timeoutMs }).then(
      ({ services }) => services,
      () => [],
    ),
  ]);
  // A silent cluster-link is missed only where the others say that there is a cluster.
  const expected = [...servicesOf(health.some(({ reply }) => reply?.inCluster)), ...started];
  // Any other counts if it is there, whether or not it answers.
  return answers.filter((answer) => expected.includes(answer.service) || !answer.absent);
}

/** Undefined if the broker answers. */
export function whyNoBroker(bus: Bus): Promise<string | undefined> {
  return bus.flush().then(() => undefined, messageOf);
}

/** Why the agent cannot do its work: the broker, or the services by name. Undefined if it can. */
export async function whyNotReady(bus: Bus): Promise<string | undefined> {
  const [noBroker, answers] = await Promise.all([whyNoBroker(bus), askEachService(bus, healthOf)]);
  if (noBroker !== undefined) return noBroker;
  const away = answers.filter(({ reply }) => !reply?.ready).map(({ service }) => service);
  const reasons = answers.flatMap(({ service, reply }) =>
    (reply?.failures ?? []).map((failure) => `${service}: ${failure}`),
  );
  if (away.length > 0) reasons.unshift(`not ready: ${away.join(', ')}`);
  return reasons.join('\n') || undefined;
}

function askAll<Reply>(
  bus: Bus,
  question: Question<Reply>,
  timeoutMs: number,
): Promise<Answer<Reply>[]> {
  return Promise.all(
    SERVICES.map((service) =>
      bus.request(question(service), null, { timeoutMs }).then(
        (reply) => ({ service, reply }),
        (error: unknown) => ({
          service,
          failure: messageOf(error),
          absent: error instanceof BusError && error.code === 'unavailable',
        }),
      ),
    ),
  );
}
