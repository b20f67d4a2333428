import type { Bus, RequestDefinition } from '@caulk/bus';
import { type ServiceName, SERVICES } from '@caulk/contracts';
import { messageOf } from '@caulk/scope';

const ANSWER_TIMEOUT_MS = 5_000;

export type Answer<Reply> = { service: ServiceName } & (
  { reply: Reply; failure?: undefined } | { reply?: undefined; failure: string }
);

/** Asks all services at once. One that does not answer is in the result, with the reason. */
export function askEachService<Reply>(
  bus: Bus,
  question: (service: ServiceName) => RequestDefinition<null, Reply>,
): Promise<Answer<Reply>[]> {
  return Promise.all(
    SERVICES.map((service) =>
      bus.request(question(service), null, { timeoutMs: ANSWER_TIMEOUT_MS }).then(
        (reply) => ({ service, reply }),
        (error: unknown) => ({ service, failure: messageOf(error) }),
      ),
    ),
  );
}
