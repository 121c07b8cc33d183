// Usage: npm install --no-package-lock && node fixtures.cjs > fixtures.json
//
// Makes one delivery for each preset without hookwell's signer. Where the vendor has an SDK, that
// signs the delivery or has to accept it. Otherwise openssl follows the vendor's recipe.
const assert = require('node:assert');
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const { dependencies } = require('./package.json');

const now = 1790762400;
const iso = '2026-09-30T10:00:00Z';
Date.now = () => now * 1000;

const text = 'made-up-secret-for-fixtures';
const key = Buffer.from('made-up key of thirty-two bytes.');
const whsec = `whsec_${key.toString('base64')}`;
const url = 'https://hooks.example.com/a/b/inbox?team=a%40b';
const json = (fields) => JSON.stringify({ ...fields, note: 'Renée / 50%' });

const openssl = (args, input) => execFileSync('openssl', args, { input });
const hmac = (secret, message, encoding = 'hex', hash = 'sha256') =>
  openssl(['dgst', `-${hash}`, '-binary', '-mac', 'HMAC', '-macopt', `hexkey:${Buffer.from(secret).toString('hex')}`], message)
    .toString(encoding);

function keyPair(options, signWith) {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/fixtures-`);
  process.on('exit', () => fs.rmSync(folder, { recursive: true }));
  openssl(['genpkey', ...options, '-out', `${folder}/key`]);
  const sign = (message) => {
    fs.writeFileSync(`${folder}/message`, message);
    return openssl(['pkeyutl', '-sign', '-rawin', ...signWith, '-inkey', `${folder}/key`, '-in', `${folder}/message`]);
  };
  return { der: openssl(['pkey', '-in', `${folder}/key`, '-pubout', '-outform', 'DER']), sign };
}

const fixtures = [];
// `events` has the id (null for a content id), the type, and whether there is a time.
async function add(sender, secret, body, events, sdk, headersOf, accepts) {
  const headers = { 'content-type': 'application/json', ...(await headersOf(body)) };
  if (accepts) assert.notStrictEqual(await accepts(body, headers), false, sender);
  const source = sdk ? `${sdk} ${dependencies[sdk]}` : 'openssl';
  fixtures.push({ sender, source, secret, url, now, headers, body, events });
}

const standard = (prefix, signingKey = key) => (body) => ({
  [`${prefix}-id`]: 'msg_1',
  [`${prefix}-timestamp`]: `${now}`,
  [`${prefix}-signature`]: `v1,${hmac(signingKey, `msg_1.${now}.${body}`, 'base64')}`,
});
const timed = (header) => (body) => ({ [header]: `t=${now},v1=${hmac(text, `${now}.${body}`)}` });
const v0 = (prefix) => (body) => ({
  [`${prefix}-request-timestamp`]: `${now}`,
  [`${prefix}-signature`]: `v0=${hmac(text, `v0:${now}:${body}`)}`,
});

async function main() {
  await add('lobyco', key.toString('base64'), json({}), [['e1', 'offer.redeemed', true]], null, (body) => ({
    'x-lobyco-webhook-id': 'e1',
    'x-lobyco-event': 'offer.redeemed',
    'x-lobyco-timestamp': iso,
    'x-lobyco-signature': `t=${now}, v1=${hmac(key, `${now}.e1.${body}`)}`,
  }));
  for (const [name, time] of [['x-loyalty', 'created_at'], ['lobo-one', 'occurredAt'], ['loy', 'created_at']]) {
    await add(name, text, json({ id: 'e1', type: 'a.b', [time]: iso }), [['e1', 'a.b', true]], null, timed(`${name}-signature`));
  }

  const typed = [['msg_1', 'a.b', true]];
  const envelope = json({ type: 'a.b', timestamp: iso });
  const signedBy = (library, prefix) => (body) => ({
    ...standard(prefix)(body),
    [`${prefix}-signature`]: new (require(library).Webhook)(whsec).sign('msg_1', new Date(now * 1000), body),
  });
  await add('standard-webhooks', whsec, envelope, typed, 'standardwebhooks', signedBy('standardwebhooks', 'webhook'));
  const ed25519 = keyPair(['-algorithm', 'ed25519'], []);
  await add('standard-webhooks', `whpk_${ed25519.der.subarray(-32).toString('base64')}`, envelope, typed, null, (body) => ({
    ...standard('webhook')(body),
    'webhook-signature': `v1,${'A'.repeat(43)}= v1a,${ed25519.sign(`msg_1.${now}.${body}`).toString('base64')}`,
  }));
  for (const prefix of ['svix', 'webhook']) {
    await add('svix', whsec, json({ event_type: 'a.b' }), [['msg_1', 'a.b', false]], 'svix', signedBy('svix', prefix));
  }
  await add('clerk', whsec, json({ type: 'a.b', timestamp: now * 1000 }), typed, '@clerk/backend', standard('svix'), (body, headers) =>
    require('@clerk/backend/webhooks').verifyWebhook(new Request(url, { method: 'POST', headers, body }), { signingSecret: whsec }));
  await add('resend', whsec, json({ type: 'a.b', created_at: iso }), typed, 'resend', standard('svix'), (payload, h) =>
    new (require('resend').Resend)('re_unused').webhooks.verify({
      payload, webhookSecret: whsec, headers: { id: h['svix-id'], timestamp: h['svix-timestamp'], signature: h['svix-signature'] },
    }));
  await add('openai', whsec, json({ id: 'evt_1', type: 'a.b', created_at: now }), typed, 'openai', standard('webhook'), (body, headers) =>
    new (require('openai'))({ apiKey: 'unused' }).webhooks.verifySignature(body, headers, whsec));
  for (const signingKey of [whsec, key]) {
    const order = json({ type: 'order.paid', timestamp: iso, data: {} });
    await add('polar', whsec, order, [['msg_1', 'order.paid', true]], '@polar-sh/sdk', standard('webhook', signingKey), (body, headers) =>
      require('@polar-sh/sdk/2026-10').webhooks.validateEvent(body, headers, whsec));
  }
  await add('gitlab', whsec, json({ object_kind: 'push' }), [['msg_1', 'push', false]], null, standard('webhook'));

  for (const created of [now, iso]) {
    await add('stripe', whsec, json({ id: 'evt_1', type: 'a.b', created }), [['evt_1', 'a.b', true]], 'stripe', (payload) => ({
      'stripe-signature': require('stripe').webhooks.generateTestHeaderString({ payload, secret: whsec, timestamp: now }),
    }));
  }
  const opened = json({ action: 'opened' });
  for (const body of [opened, `payload=${encodeURIComponent(opened)}`]) {
    await add('github', text, body, [[null, 'issues.opened', false]], '@octokit/webhooks-methods', async () => ({
      'x-hub-signature-256': await (await import('@octokit/webhooks-methods')).sign(text, body),
      'x-github-event': 'issues',
      'x-github-delivery': 'd1',
    }));
  }

  require('@shopify/shopify-api/adapters/web-api');
  const shopify = require('@shopify/shopify-api').shopifyApi({
    apiKey: 'unused', apiSecretKey: text, hostName: 'example.com', apiVersion: '2026-01', logger: { level: 0 },
  });
  for (const prefix of ['x-shopify', 'shopify']) {
    const fields = { topic: 'orders/paid', 'shop-domain': 'a.example', 'api-version': '2026-01', 'webhook-id': 'd1', 'event-id': 'e1', 'triggered-at': iso };
    const headersOf = (body) => Object.fromEntries(
      Object.entries({ ...fields, 'hmac-sha256': hmac(text, body, 'base64') }).map(([name, value]) => [`${prefix}-${name}`, value]));
    await add('shopify', text, json({}), [[null, 'orders/paid', true]], '@shopify/shopify-api', headersOf, async (rawBody, headers) =>
      (await shopify.webhooks.validate({ rawBody, rawRequest: new Request(url, { method: 'POST', headers }) })).valid);
  }

  const mention = json({ type: 'event_callback', event_id: 'Ev1', event_time: now, event: { type: 'app_mention' } });
  await add('slack', text, mention, [['Ev1', 'app_mention', true]], '@slack/bolt', v0('x-slack'), (body, headers) =>
    require('@slack/bolt').isValidSlackRequest({ signingSecret: text, body, headers }));

  const twilio = require('twilio');
  const form = { MessageSid: 'SM1', MessageStatus: 'delivered', Body: 'Renée + 50% & more', Tag: ['b', 'a', 'b'] };
  await add('twilio', text, require('node:querystring').stringify(form), [[null, 'message.delivered', false]], 'twilio', () => ({
    'content-type': 'application/x-www-form-urlencoded',
    'x-twilio-signature': twilio.getExpectedTwilioSignature(text, url, form),
  }));
  const hashed = `${url}&bodySHA256=${twilio.getExpectedBodyHash(json({}))}`;
  await add('twilio', text, json({}), [[null, '', false]], 'twilio', () => ({
    'x-twilio-signature': twilio.getExpectedTwilioSignature(text, hashed, {}),
  }));
  fixtures.at(-1).url = hashed;

  await add('square', text, json({ event_id: 'e1', type: 'a.b', created_at: iso }), [['e1', 'a.b', true]], 'square',
    (body) => ({ 'x-square-hmacsha256-signature': hmac(text, url + body, 'base64') }),
    (requestBody, headers) => require('square').WebhooksHelper.verifySignature({
      requestBody, signatureHeader: headers['x-square-hmacsha256-signature'], signatureKey: text, notificationUrl: url,
    }));
  const clock = Date;
  globalThis.Date = class extends clock { constructor(...time) { super(...(time.length ? time : [now * 1000])); } };
  await add('paddle', text, json({ event_id: 'e1', event_type: 'a.b', occurred_at: iso }), [['e1', 'a.b', true]], '@paddle/paddle-node-sdk',
    (body) => ({ 'paddle-signature': `ts=${now};h1=${hmac(text, `${now}:${body}`)}` }),
    (body, headers) => new (require('@paddle/paddle-node-sdk').Paddle)('unused').webhooks.isSignatureValid(body, text, headers['paddle-signature']));
  globalThis.Date = clock;
  const issue = json({ type: 'Issue', action: 'create', createdAt: iso, webhookTimestamp: now * 1000 });
  await add('linear', text, issue, [[null, 'Issue.create', true]], '@linear/sdk',
    (body) => ({ 'linear-signature': hmac(text, body), 'linear-delivery': 'd1' }),
    (body, headers) => new (require('@linear/sdk/webhooks').LinearWebhookClient)(text).verify(Buffer.from(body), headers['linear-signature']));
  await add('zoom', text, json({ event: 'a.b', event_ts: now * 1000 }), [[null, 'a.b', true]], null, v0('x-zm'));
  await add('meta', text, json({ object: 'page' }), [[null, 'page', false]], null, (body) => ({ 'x-hub-signature-256': `sha256=${hmac(text, body)}` }));

  const discordKey = ed25519.der.subarray(-32).toString('hex');
  const authorized = json({ type: 1, event: { type: 'APPLICATION_AUTHORIZED', timestamp: '2026-09-30T10:00:00.000000' } });
  await add('discord', discordKey, authorized, [[null, 'APPLICATION_AUTHORIZED', true]], 'discord-interactions',
    (body) => ({ 'x-signature-timestamp': `${now}`, 'x-signature-ed25519': ed25519.sign(now + body).toString('hex') }),
    (body, headers) => require('discord-interactions').verifyKey(body, headers['x-signature-ed25519'], `${now}`, discordKey));

  const p256 = keyPair(['-algorithm', 'EC', '-pkeyopt', 'ec_paramgen_curve:P-256'], ['-digest', 'sha256']);
  const sendgrid = new (require('@sendgrid/eventwebhook').EventWebhook)();
  const mails = `[${json({ sg_event_id: 'e1', event: 'open', timestamp: now })},\r\n${json({ sg_event_id: 'e2', event: 'click', timestamp: now })}]\r\n`;
  const [signature, timestamp] = ['signature', 'timestamp'].map((name) => `x-twilio-email-event-webhook-${name}`);
  await add('sendgrid', p256.der.toString('base64'), mails, [['e1', 'open', true], ['e2', 'click', true]], '@sendgrid/eventwebhook',
    (body) => ({ [timestamp]: `${now}`, [signature]: p256.sign(now + body).toString('base64') }),
    (body, headers) => sendgrid.verifySignature(sendgrid.convertPublicKeyToECDSA(p256.der.toString('base64')), body, headers[signature], `${now}`));

  const contact = (objectId) => json({ eventId: 1, objectId, subscriptionType: 'contact.creation', occurredAt: now * 1000, attemptNumber: 0 });
  const created = [null, 'contact.creation', true];
  // Its SDK leaves decoding the URL to the caller.
  await add('hubspot', text, `[${contact(1)},${contact(2)}]`, [created, created], '@hubspot/api-client', (requestBody) => ({
    'x-hubspot-request-timestamp': `${now * 1000}`,
    'x-hubspot-signature-v3': require('@hubspot/api-client').Signature.getSignature('POST', 'v3', {
      url: url.replace('%40', '@'), requestBody, timestamp: now * 1000, clientSecret: text,
    }),
  }));

  const follow = json({ subscription: { type: 'channel.follow', status: 'enabled' }, event: {} });
  const nanos = '2026-09-30T10:00:00.000000000Z';
  await add('twitch', text, follow, [['e1', 'channel.follow', true]], null, (body) => ({
    'twitch-eventsub-message-id': 'e1',
    'twitch-eventsub-message-timestamp': nanos,
    'twitch-eventsub-message-signature': `sha256=${hmac(text, `e1${nanos}${body}`)}`,
  }));
  await add('woocommerce', text, json({ id: 1 }), [[null, 'order.created', false]], null, (body) => ({
    'x-wc-webhook-signature': hmac(text, body, 'base64'), 'x-wc-webhook-topic': 'order.created', 'x-wc-webhook-delivery-id': 'd1',
  }));
  const lemon = json({ meta: { event_name: 'order_created' }, data: { attributes: { updated_at: iso } } });
  await add('lemon-squeezy', text, lemon, [[null, 'order_created', true]], null, (body) => ({ 'x-signature': hmac(text, body) }));
  await add('razorpay', text, json({ event: 'a.b', created_at: now }), [[null, 'a.b', true]], 'razorpay',
    (body) => ({ 'x-razorpay-signature': hmac(text, body), 'x-razorpay-event-id': 'd1' }),
    (body, headers) => require('razorpay').validateWebhookSignature(body, headers['x-razorpay-signature'], text));
  await add('paystack', text, json({ event: 'a.b' }), [[null, 'a.b', false]], null, (body) => ({ 'x-paystack-signature': hmac(text, body, 'hex', 'sha512') }));
  const workos = new (require('@workos-inc/node').WorkOS)('sk_unused').webhooks;
  await add('workos', text, json({ id: 'e1', event: 'a.b', created_at: iso }), [['e1', 'a.b', true]], '@workos-inc/node', async (body) => ({
    'workos-signature': `t=${now * 1000}, v1=${await workos.computeSignature(now * 1000, JSON.parse(body), text)}`,
  }));
  await add('xero', text, json({ events: [{ resourceId: 'r1' }], entropy: 'A' }), [[null, 'events', false]], null, (body) => ({
    'x-xero-signature': hmac(text, body, 'base64'),
  }));

  console.log(`[\n${fixtures.map((fixture) => JSON.stringify(fixture)).join(',\n')}\n]`);
}

main();
