// Sends fetch through HTTPS_PROXY on the versions of Node that lack NODE_USE_ENV_PROXY.
// It runs at every start of Node, so it loads nothing until the first fetch.
'use strict';

const [major, minor] = process.versions.node.split('.').map(Number);
const builtIn = major >= 24 || (major === 22 && minor >= 21);

if (!builtIn && typeof globalThis.fetch === 'function') {
  const original = globalThis.fetch;
  let installed = false;
  globalThis.fetch = function fetch(input, init = undefined) {
    if (!installed) {
      installed = true;
      install();
    }
    return original(input, init);
  };
}

function install() {
  const dispatcher = Symbol.for('undici.globalDispatcher.1');
  new Headers(); // loads Node's own undici, which exports its Agent no other way
  const Agent = globalThis[dispatcher]?.constructor;
  if (Agent?.name !== 'Agent' || !process.env.HTTPS_PROXY) return; // the program has chosen its own way
  const proxy = new URL(process.env.HTTPS_PROXY);
  globalThis[dispatcher] = new Agent({
    connect(target, done) {
      connect(proxy, target).then((socket) => done(null, socket), (error) => done(error, null));
    },
  });
}

async function connect(proxy, { protocol, hostname, port, servername }) {
  const { once } = require('node:events');
  const net = require('node:net');
  const secure = protocol === 'https:';
  const host = hostname.replace(/^\[|\]$/g, '');
  port = Number(port) || (secure ? 443 : 80);

  let socket;
  if ((process.env.NO_PROXY ?? '').split(',').includes(host)) {
    socket = net.connect({ host, port, autoSelectFamily: true });
    await once(socket, 'connect');
  } else {
    socket = await tunnel(proxy, `${net.isIPv6(host) ? `[${host}]` : host}:${port}`);
  }
  socket.setNoDelay(true);
  if (!secure) return socket;
  servername ||= net.isIP(host) ? undefined : host;
  socket = require('node:tls').connect({ socket, host, servername, ALPNProtocols: ['http/1.1'] });
  await once(socket, 'secureConnect');
  return socket;
}

async function tunnel(proxy, authority) {
  const headers = { host: authority };
  if (proxy.password) {
    const login = decodeURIComponent(`${proxy.username}:${proxy.password}`);
    headers['proxy-authorization'] = `Basic ${Buffer.from(login).toString('base64')}`;
  }
  const request = require('node:http')
    .request({ host: proxy.hostname, port: proxy.port, method: 'CONNECT', path: authority, headers, agent: false })
    .end();
  const [response, socket] = await require('node:events').once(request, 'connect');
  if (response.statusCode === 200) return socket;
  socket.destroy();
  throw new Error(response.statusMessage);
}
